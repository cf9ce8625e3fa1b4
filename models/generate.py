"""Writes the net.prototxt of each model here. Change this file, then run `python models/generate.py`."""

from collections.abc import Callable
from pathlib import Path

MSRA = 'weight_filler { type: "msra" }'
XAVIER = 'weight_filler { type: "xavier" }'
NO_DECAY = "param { decay_mult: 0 }"
TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"


class Net:
    """A prototxt, one layer to a line. Each method adds layers and gives the name of the resulting blob."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def comment(self, text: str) -> None:
        self.lines += ["", f"# {text}"]

    def layer(self, name: str, kind: str, bottoms: list[str], tops: list[str], *fields: str) -> str:
        blobs = [f'bottom: "{blob}"' for blob in bottoms] + [f'top: "{blob}"' for blob in tops]
        head = " ".join([f'layer {{ name: "{name}" type: "{kind}"', *blobs])
        separator = "\n  " if len(fields) > 2 else " "
        self.lines.append(separator.join([head, *fields]) + " }")
        return tops[0]

    def data(self, phase: str, source: str, batch_size: int, transform: str, more: str = "") -> str:
        shuffle = " shuffle: true" if phase == TRAIN else ""
        fields = f'data_param {{ source: "{source}" batch_size: {batch_size}{shuffle}{more} }}'
        return self.layer(
            "data", "Data", [], ["data", "label"], phase, f"transform_param {{ {transform} }}", fields
        )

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
        filler: str = MSRA,
    ) -> str:
        pad = kernel // 2 if pad is None else pad
        fields = [
            f"num_output: {channels} kernel_size: {kernel}",
            f"stride: {stride}" if stride > 1 else "",
            f"pad: {pad}" if pad else "",
            f"group: {group}" if group > 1 else "",
            "" if bias else "bias_term: false",
            filler,
        ]
        return self.layer(
            name, "Convolution", [x], [name], f"convolution_param {{ {' '.join(filter(None, fields))} }}"
        )

    def norm(self, x: str, top: str = "", *, start_at_zero: bool = False) -> str:
        """BatchNorm and Scale, in place unless `top` is given."""
        top = top or x
        filler = " filler { value: 0 }" if start_at_zero else ""
        self.layer(f"{top}_bn", "BatchNorm", [x], [top], "batch_norm_param { moving_average_fraction: 0.9 }")
        fields = f"{NO_DECAY} {NO_DECAY} scale_param {{ bias_term: true{filler} }}"
        return self.layer(f"{top}_scale", "Scale", [top], [top], fields)

    def relu(self, x: str) -> str:
        return self.layer(f"{x}_relu", "ReLU", [x], [x])

    def prelu(self, x: str) -> str:
        return self.layer(f"{x}_prelu", "PReLU", [x], [x], NO_DECAY)

    def pool(self, name: str, x: str, fields: str) -> str:
        return self.layer(name, "Pooling", [x], [name], f"pooling_param {{ {fields} }}")

    def add(self, name: str, x: str, y: str) -> str:
        return self.layer(name, "Eltwise", [x, y], [name])

    def dense(self, name: str, x: str, outputs: int, *, bias: bool = True) -> str:
        fields = f"num_output: {outputs}{'' if bias else ' bias_term: false'} {XAVIER}"
        return self.layer(name, "InnerProduct", [x], [name], f"inner_product_param {{ {fields} }}")

    def classifier(self, x: str, classes: int) -> None:
        self.comment("Classifier")
        logits = self.dense("logits", x, classes)
        self.layer("loss", "SoftmaxWithLoss", [logits, "label"], ["loss"])
        self.layer("accuracy", "Accuracy", [logits, "label"], ["accuracy"], TEST)

    def faces(self, batch_size: int) -> str:
        transform = "rgb: true mean_value: 127.5 std_value: 127.5 mirror: true"
        return self.data(
            TRAIN, "data/faces/train.rec", batch_size, transform, " new_height: 112 new_width: 112"
        )

    def arcface(self, embedding: str, classes: int = 93431, margin: str = "scale: 64 m2: 0.5") -> None:
        self.comment("ArcFace head. Set num_output to the number of people in your data.")
        weights = 'bias_term: false weight_filler { type: "gaussian" std: 0.01 }'
        self.layer(
            "head",
            "InnerProductSoftmaxWithLoss",
            [embedding, "label"],
            ["loss", "accuracy"],
            f"inner_product_param {{ num_output: {classes} {weights} }}",
            f"margin_param {{ {margin} }}",
            "need_model_parallel: true",
        )


def quickstart(net: Net) -> None:
    pixels = "crop_size: 32 mean_value: 128 std_value: 64"
    net.data(TRAIN, "train_lmdb", 32, f"{pixels} mirror: true")
    x = net.data(TEST, "test_lmdb", 50, pixels)
    net.comment("Features")
    for index, (channels, stride) in enumerate([(16, 1), (32, 2), (32, 1), (64, 2)], start=1):
        x = net.relu(net.norm(net.conv(f"conv{index}", x, channels, 3, stride)))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 6)


def lenet(net: Net) -> None:
    net.data(TRAIN, "data/mnist/train_lmdb", 64, "std_value: 255")
    x = net.data(TEST, "data/mnist/test_lmdb", 100, "std_value: 255")
    net.comment("Features")
    for stage, channels in enumerate([20, 50], start=1):
        x = net.relu(net.conv(f"conv{stage}", x, channels, 5, pad=0, bias=True))
        x = net.pool(f"pool{stage}", x, "pool: MAX kernel_size: 2 stride: 2")
    net.classifier(net.relu(net.dense("hidden", x, 500)), 10)


def projected(net: Net, block: str, x: str, channels: int, stride: int) -> str:
    return net.norm(net.conv(f"{block}_skip", x, channels, 1, stride))


def resnet20(net: Net) -> None:
    pixels = "crop_size: 32 mean_value: [125, 123, 114] std_value: [63, 62, 67]"
    net.data(
        TRAIN,
        "data/cifar10/cifar10_train_lmdb",
        128,
        f"{pixels} mirror: true",
        " new_height: 36 new_width: 36",
    )
    x = net.data(TEST, "data/cifar10/cifar10_test_lmdb", 100, pixels, " new_height: 36 new_width: 36")
    net.comment("Stem")
    x = net.relu(net.norm(net.conv("stem", x, 16, 3)))
    for stage, channels in enumerate([16, 32, 64], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, 4):
            block, stride = f"res{stage}_{index}", 2 if stage > 1 and index == 1 else 1
            skip = projected(net, block, x, channels, stride) if stride > 1 else x
            x = net.relu(net.norm(net.conv(f"{block}a", x, channels, 3, stride)))
            x = net.relu(net.add(block, skip, net.norm(net.conv(f"{block}b", x, channels, 3))))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 10)


def resnet50(net: Net) -> None:
    pixels = "crop_size: 224 rgb: true mean_value: [124, 116, 104] std_value: [58, 57, 57]"
    size = " new_height: 256 new_width: 256"
    net.data(TRAIN, "data/imagenet/train_lmdb", 32, f"{pixels} mirror: true", size)
    x = net.data(TEST, "data/imagenet/val_lmdb", 50, pixels, size)
    net.comment("Stem")
    x = net.relu(net.norm(net.conv("stem", x, 64, 7, 2)))
    x = net.pool("stem_pool", x, "pool: MAX kernel_size: 3 stride: 2")
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            block, stride = f"res{stage}_{index}", 2 if stage > 1 and index == 1 else 1
            skip = projected(net, block, x, 4 * width, stride) if index == 1 else x
            x = net.relu(net.norm(net.conv(f"{block}a", x, width, 1)))
            x = net.relu(net.norm(net.conv(f"{block}b", x, width, 3, stride)))
            x = net.norm(net.conv(f"{block}c", x, 4 * width, 1), start_at_zero=True)
            x = net.relu(net.add(block, skip, x))
    net.classifier(net.pool("pool", x, "pool: AVE global_pooling: true"), 1000)


def face20(net: Net) -> None:
    x = net.faces(128)
    small = (
        'weight_filler { type: "gaussian" std: 0.01 }'  # With no BatchNorm, the branches must start small.
    )
    for stage, (channels, blocks) in enumerate([(64, 1), (128, 2), (256, 4), (512, 1)], start=1):
        net.comment(f"Stage {stage}")
        x = net.prelu(net.conv(f"down{stage}", x, channels, 3, 2, bias=True, filler=XAVIER))
        for index in range(1, blocks + 1):
            block, skip = f"res{stage}_{index}", x
            for half in "ab":
                x = net.prelu(net.conv(block + half, x, channels, 3, bias=True, filler=small))
            x = net.add(block, skip, x)
    net.comment("Embedding")
    net.arcface(net.norm(net.dense("embedding", x, 512, bias=False)))


def iresnet50(net: Net) -> None:
    x = net.faces(128)
    net.comment("Stem")
    x = net.prelu(net.norm(net.conv("stem", x, 64, 3)))
    for stage, (channels, blocks) in enumerate([(64, 3), (128, 4), (256, 14), (512, 3)], start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            block, stride = f"res{stage}_{index}", 2 if index == 1 else 1
            skip = projected(net, block, x, channels, stride) if index == 1 else x
            x = net.prelu(net.norm(net.conv(f"{block}a", net.norm(x, f"{block}_in"), channels, 3)))
            x = net.add(block, net.norm(net.conv(f"{block}b", x, channels, 3, stride)), skip)
    net.comment("Embedding")
    net.arcface(net.norm(net.dense("embedding", net.norm(x, "features"), 512, bias=False)))


def mobilefacenet(net: Net) -> None:
    x = net.faces(128)
    net.comment("Stem")
    x = net.prelu(net.norm(net.conv("stem", x, 64, 3, 2)))
    x = net.prelu(net.norm(net.conv("stem_depthwise", x, 64, 3, group=64)))
    inputs = 64
    stages = [(2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1)]
    for stage, (expansion, channels, blocks, first_stride) in enumerate(stages, start=1):
        net.comment(f"Stage {stage}")
        for index in range(1, blocks + 1):
            block, skip = f"block{stage}_{index}", x
            wide, stride = expansion * inputs, first_stride if index == 1 else 1
            x = net.prelu(net.norm(net.conv(f"{block}_expand", x, wide, 1)))
            x = net.prelu(net.norm(net.conv(f"{block}_depthwise", x, wide, 3, stride, group=wide)))
            x = net.norm(net.conv(f"{block}_project", x, channels, 1))
            x, inputs = net.add(block, skip, x) if stride == 1 else x, channels
    net.comment("Embedding")
    x = net.prelu(net.norm(net.conv("features", x, 512, 1)))
    x = net.norm(net.conv("global_depthwise", x, 512, 7, pad=0, group=512))
    net.arcface(net.norm(net.dense("embedding", x, 128, bias=False)))


def orl(net: Net) -> None:
    transform = "crop_size: 48 mirror: true force_gray: true mean_value: 127.5 std_value: 127.5"
    x = net.data(TRAIN, "data/orl/train_lmdb", 30, transform, " new_height: 54 new_width: 54")
    for stage, channels in enumerate([16, 32, 64], start=1):
        net.comment(f"Stage {stage}")
        for half in "ab":
            x = net.prelu(net.norm(net.conv(f"conv{stage}{half}", x, channels, 3)))
        x = net.pool(f"pool{stage}", x, "pool: MAX kernel_size: 2 stride: 2")
    net.comment("Embedding")
    x = net.layer("dropout", "Dropout", [x], [x], "dropout_param { dropout_ratio: 0.4 }")
    net.arcface(net.norm(net.dense("embedding", x, 128, bias=False)), 30, "scale: 16 m2: 0.3")


MODELS = [quickstart, lenet, resnet20, resnet50, face20, iresnet50, mobilefacenet, orl]


def prototxt(model: Callable[[Net], None]) -> str:
    net = Net()
    model(net)
    return "\n".join(["# Written by models/generate.py.", f'name: "{model.__name__}"', "", *net.lines, ""])


if __name__ == "__main__":
    for model in MODELS:
        (Path(__file__).parent / model.__name__ / "net.prototxt").write_text(prototxt(model))
