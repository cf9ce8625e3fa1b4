"""Puts the state dict of a face net into the net that `caffepy new` writes for it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from caffepy import logs
from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.interchange.importing.families import FAMILIES, Family
from caffepy.interchange.importing.state_dicts import read_state_dict
from caffepy.interchange.importing.statistics import running_sums
from caffepy.interchange.model import Array, Shape
from caffepy.layer_types import Layer
from caffepy.net.freezing import read_frozen
from caffepy.net.loading import listed
from caffepy.program import Job
from caffepy.schema import pb, without_origins
from caffepy.weights import write_caffemodel

_USUAL_SAMPLE = (3, 112, 112)


def import_state_dict(
    path: Path,
    prototxt: str,
    caffemodel: Path,
    job: Job,
    sample_shape: Shape | None,
    settings: Sequence[str] = (),
) -> None:
    frozen = read_frozen(prototxt, ["embedding"], pb.NetState(), settings=settings)
    spec = frozen.with_inputs([(1, *(sample_shape or _USUAL_SAMPLE))])
    layers = [
        layer for layer in build_graph(spec, pb.NetState(phase=pb.TEST), job).layers if layer.parameters
    ]
    transfer = _Transfer(path, [layer.name for layer in layers])
    blobs = {layer.name: transfer.blobs_of(layer) for layer in layers}
    if transfer.unused:
        raise UserError(
            f"{path}: {prototxt} has no place for {listed(transfer.unused, 5)}; give a net of the same depth"
        )
    write_caffemodel(caffemodel, without_origins(spec), blobs)
    family, order = transfer.family, "RGB" if frozen.preprocessing.rgb else "BGR"
    if frozen.knows_preprocessing and order != family.channel_order:
        logs.warning(
            f"{family.name} takes {family.channel_order}, but {prototxt} gives {order}; unless "
            "yours was trained that way, change `rgb` in transform_param."
        )


class _Transfer:
    def __init__(self, path: Path, layer_names: list[str]) -> None:
        self._path = path
        self.family, self.unused = _backbone(path, read_state_dict(path))
        self._modules = self.family.modules(layer_names)

    def blobs_of(self, layer: Layer) -> list[Array]:
        # One module of PyTorch's is both a BatchNorm and its Scale.
        module = self._modules.get(re.sub("_scale$", "_bn", layer.name))
        layer.require(
            module,
            f"{self._path} holds {self.family.name}, of which no module matches this name; give the net "
            "that caffepy new writes for it",
        )
        shapes, kind = [parameter.shape for parameter in layer.parameters], layer.spec.type
        if module in self.unused:  # a bare parameter, which has axes of 1 in front
            self.unused[f"{module}.weight"] = self.unused.pop(module).squeeze()
        if module == "body.0.shortcut_layer.0" and f"{module}.weight" not in self.unused:
            self._add_plain_shortcut(layer)
        if module == "output_layer.4" and kind == "Scale":  # AdaFace's has no scale and no bias.
            self.unused = {
                f"{module}.weight": np.ones(shapes[0]),
                f"{module}.bias": np.zeros(shapes[0]),
            } | self.unused
        if layer.name == "embedding" and len(shapes) == 1:
            self._move_bias_to_batch_norm()

        keys = ["running_mean", "running_var"] if kind == "BatchNorm" else ["weight", "bias"]
        blobs = [
            self._take(layer, f"{module}.{key}", shape) for key, shape in zip(keys, shapes, strict=False)
        ]
        if kind == "BatchNorm":
            blobs = running_sums(blobs[0], blobs[1], layer.spec.batch_norm_param.moving_average_fraction)
        return [np.asarray(blob, np.float32) for blob in blobs]

    def _take(self, layer: Layer, key: str, shape: Shape) -> Array:
        layer.require(key in self.unused, f"{self._path} has no '{key}' for it; give a net of the same depth")
        values = self.unused.pop(key)
        layer.require(
            values.shape == shape,
            f"it needs shape {shape}, but '{key}' in {self._path} has {values.shape}; check the net's depth "
            "and widths, and --shape",
        )
        return values

    def _move_bias_to_batch_norm(self) -> None:
        """The BatchNorm that follows takes any bias away again, so its mean can stand in for one."""
        linear, norm = self._modules["embedding"], self._modules["embedding_bn"]
        if f"{norm}.running_mean" in self.unused:
            mean, bias = self.unused[f"{norm}.running_mean"], self.unused.pop(f"{linear}.bias", 0)
            self.unused[f"{norm}.running_mean"] = mean - bias

    def _add_plain_shortcut(self, layer: Layer) -> None:
        """AdaFace's first shortcut only takes every second pixel. These weights do just that."""
        outputs, inputs, *_ = layer.parameters[0].shape
        ones, zeros = np.ones(outputs), np.zeros(outputs)
        variance = ones - pb.BatchNormParameter().eps
        plain = {"0.weight": np.eye(outputs, inputs)[:, :, None, None], "1.weight": ones, "1.bias": zeros}
        plain |= {"1.running_mean": zeros, "1.running_var": variance}
        self.unused |= {f"body.0.shortcut_layer.{key}": values for key, values in plain.items()}
        layer.warn(
            "AdaFace has no weights here, so it got ones that change nothing. To train as AdaFace does, "
            "replace it, its BatchNorm and its Scale with a Pooling layer of "
            "kernel_size: 1 stride: 2 round_mode: FLOOR"
        )


def _backbone(path: Path, stored: dict[str, Array]) -> tuple[Family, dict[str, Array]]:
    """Its keys lose what a wrapper has put before them, such as `module.`. A head is left out."""
    for family in FAMILIES:
        prefixes = [key.removesuffix(family.landmark) for key in stored if key.endswith(family.landmark)]
        if len(prefixes) > 1:
            raise UserError(f"{path}: it holds several backbones, under {listed(prefixes)}; save one alone")
        if prefixes:
            own = {
                key.removeprefix(prefixes[0]): stored[key] for key in stored if key.startswith(prefixes[0])
            }
            return family, {
                key: own[key] for key in own if not re.match(r"head\.|.*num_batches_tracked", key)
            }
    raise UserError(
        f"{path}: its keys ({listed(stored, 3)}) fit none of {', '.join(each.name for each in FAMILIES)}; "
        "export the model to ONNX, and import that"
    )
