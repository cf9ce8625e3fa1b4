"""The face nets whose state dicts we know: which of PyTorch's modules each of our layers stands for."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

Modules = dict[str, str]  # by our layers' names


@dataclass(frozen=True)
class Family:
    name: str
    channel_order: str
    landmark: str  # a key that other nets lack
    modules: Callable[[Sequence[str]], Modules]  # for a net with these layers


def _blocks(pattern: str, layer_names: Iterable[str]) -> list[tuple[int, ...]]:
    """The numbers in the names of a net's blocks, in order."""
    matches = filter(None, (re.match(pattern, name) for name in layer_names))
    return list(dict.fromkeys(tuple(map(int, match.groups())) for match in matches))


def _iresnet(outer: Sequence[str], block: str, inner: Sequence[str], layer_names: Sequence[str]) -> Modules:
    outer_layers = ("stem", "stem_bn", "stem_prelu", "features_bn", "embedding", "embedding_bn")
    endings = ("_in_bn", "a", "a_bn", "a_prelu", "b", "b_bn", "_skip", "_skip_bn")
    modules = dict(zip(outer_layers, outer, strict=True))
    for in_net, (stage, number) in enumerate(_blocks(r"res(\d+)_(\d+)", layer_names)):
        path = block.format(stage=stage, in_stage=number - 1, in_net=in_net)
        for ending, module in zip(endings, inner, strict=True):
            modules[f"res{stage}_{number}{ending}"] = f"{path}.{module}"
    return modules


def _mbf(layer_names: Sequence[str]) -> Modules:
    units = {
        "stem": "layers.0",
        "stem_grouped": "layers.1",
        "features": "conv_sep",
        "global_depthwise": "features.layers.0",
    }
    for stage, number in _blocks(r"block(\d+)_(\d+)", layer_names):
        # A stage's first block stands alone, and the others follow it in one module.
        path = f"layers.{2 * stage}" if number == 1 else f"layers.{2 * stage + 1}.layers.{number - 2}"
        for index, unit in enumerate(("expand", "depthwise", "project")):
            units[f"block{stage}_{number}_{unit}"] = f"{path}.layers.{index}"
    modules = {"embedding": "features.layers.2", "embedding_bn": "features.layers.3"}
    for unit, path in units.items():
        for index, ending in enumerate(("", "_bn", "_prelu")):
            modules[unit + ending] = f"{path}.layers.{index}"
    return modules


def _vit(layer_names: Sequence[str]) -> Modules:
    modules = {"patches": "patch_embed.proj", "positions": "pos_embed", "features": "norm"}
    modules["all_features"] = "mask_token"
    for index, layer in enumerate(("hidden", "hidden_bn", "embedding", "embedding_bn")):
        modules[layer] = f"feature.{index}"
    inner = {"norm1": "norm1", "qkv": "attn.qkv", "project": "attn.proj"}
    inner |= {"norm2": "norm2", "widen": "mlp.fc1", "narrow": "mlp.fc2"}
    for (number,) in _blocks(r"block(\d+)_", layer_names):
        for layer, module in inner.items():
            modules[f"block{number}_{layer}"] = f"blocks.{number - 1}.{module}"
    return modules


_insightface_iresnet = partial(
    _iresnet,
    ("conv1", "bn1", "prelu", "bn2", "fc", "features"),
    "layer{stage}.{in_stage}",
    ("bn1", "conv1", "bn2", "prelu", "conv2", "bn3", "downsample.0", "downsample.1"),
)
_adaface_iresnet = partial(
    _iresnet,
    ("input_layer.0", "input_layer.1", "input_layer.2", "output_layer.0", "output_layer.3", "output_layer.4"),
    "body.{in_net}",
    (*(f"res_layer.{index}" for index in range(6)), "shortcut_layer.0", "shortcut_layer.1"),
)

FAMILIES = [
    Family("insightface's iresnet", "RGB", "layer1.0.prelu.weight", _insightface_iresnet),
    Family("insightface's mbf", "RGB", "conv_sep.layers.0.weight", _mbf),
    Family("insightface's ViT", "RGB", "feature.3.running_mean", _vit),
    Family("AdaFace's iresnet", "BGR", "body.0.res_layer.3.weight", _adaface_iresnet),
]
