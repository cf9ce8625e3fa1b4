"""Builds the text of a net's prototxt."""

import json

from caffepy.schema.wrapping import wrapped

MSRA = 'weight_filler { type: "msra" }'
XAVIER = 'weight_filler { type: "xavier" }'
TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"


def quoted(text: str) -> str:
    """Any text as a prototxt's string, which has JSON's escapes."""
    return json.dumps(text, ensure_ascii=False)


def gaussian(deviation: float, field: str = "weight_filler") -> str:
    return f'{field} {{ type: "gaussian" std: {deviation} }}'


class Net:
    """Each method adds layers, and gives the name of the resulting blob."""

    conv_filler = MSRA
    no_decay = "param { decay_mult: 0 }"
    head_rate = ""
    batch_norm_fields = "batch_norm_param { moving_average_fraction: 0.9 }"

    def __init__(self, name: str, heading: str) -> None:
        self.lines = [f"# {heading}", f"name: {quoted(name)}", ""]

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def comment(self, text: str) -> None:
        self.lines += ["", f"# {text}"]

    def layer(self, name: str, kind: str, bottoms: list[str], tops: list[str], *fields: str) -> str:
        blobs = [f'bottom: "{blob}"' for blob in bottoms] + [f'top: "{blob}"' for blob in tops]
        head = [f'layer {{ name: "{name}" type: "{kind}"', *blobs]
        self.lines += wrapped(head, [field.strip() for field in fields if field])
        return tops[0]

    def conv(
        self,
        name: str,
        x: str,
        channels: int,
        kernel: int,
        stride: int = 1,
        *,
        pad: int | None = None,
        group: int = 1,
        bias: bool = False,
        filler: str = "",
    ) -> str:
        pad = kernel // 2 if pad is None else pad
        fields = [
            f"num_output: {channels} kernel_size: {kernel}",
            f"stride: {stride}" if stride > 1 else "",
            f"pad: {pad}" if pad else "",
            f"group: {group}" if group > 1 else "",
            "" if bias else "bias_term: false",
            filler or self.conv_filler,
        ]
        return self.layer(
            name, "Convolution", [x], [name], f"convolution_param {{ {' '.join(filter(None, fields))} }}"
        )

    def norm(self, x: str, top: str = "", *, start_at_zero: bool = False) -> str:
        """BatchNorm and Scale, in place unless `top` is given."""
        top = top or x
        filler = " filler { value: 0 }" if start_at_zero else ""
        self.layer(f"{top}_bn", "BatchNorm", [x], [top], self.batch_norm_fields)
        fields = f"{self.no_decay} {self.no_decay} scale_param {{ bias_term: true{filler} }}"
        return self.layer(f"{top}_scale", "Scale", [top], [top], fields)

    def prelu(self, x: str) -> str:
        return self.layer(f"{x}_prelu", "PReLU", [x], [x], self.no_decay)

    def add(self, name: str, x: str, y: str) -> str:
        return self.layer(name, "Eltwise", [x, y], [name])

    def dense(
        self, name: str, x: str, outputs: int, *, bias: bool = True, axis: int = 1, filler: str = XAVIER
    ) -> str:
        fields = [
            f"num_output: {outputs}",
            f"axis: {axis}" if axis != 1 else "",
            "" if bias else "bias_term: false",
            filler,
        ]
        return self.layer(
            name, "InnerProduct", [x], [name], f"inner_product_param {{ {' '.join(filter(None, fields))} }}"
        )

    def margin_head(self, embedding: str, classes: int, margin: str) -> None:
        self.layer(
            "head",
            "InnerProductSoftmaxWithLoss",
            [embedding, "label"],
            ["loss", "accuracy"],
            self.head_rate,
            f"inner_product_param {{ num_output: {classes} bias_term: false {gaussian(0.01)} }}",
            f"margin_param {{ {margin} }}",
            "need_model_parallel: true",
        )
