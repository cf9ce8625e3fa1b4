"""insightface's vision transformers. Each takes faces of 112 x 112 and gives the blob `embedding`."""

from caffepy.recipes.backbones import EMBEDDING_WIDTH, pytorch_fillers
from caffepy.recipes.builder import Net, gaussian

VIT_SIZES = {"t": (256, 12), "s": (512, 12), "b": (512, 24), "l": (768, 24)}  # a token's width, and blocks
_PATCH = 9
_HEADS = 8
_DEVIATION = 0.02


def vit(net: Net, x: str, size: str, drop_path: float = 0.1, masked: float = 0.1) -> str:
    """`drop_path` is the share of samples that skip a branch of the last block. In the first, none do.

    `masked` is the share of tokens that the blocks do not see in training."""
    width, blocks = VIT_SIZES[size]
    net.no_decay = ""
    net.batch_norm_fields = "batch_norm_param { moving_average_fraction: 0.9 eps: 2e-05 }"
    net.comment(f"A token for each patch of {_PATCH} x {_PATCH} pixels")
    x = _tokens(net, x, width)
    if masked:
        x = net.layer(
            "kept", "DropTokens", [x], ["kept", "places"], f"dropout_param {{ dropout_ratio: {masked} }}"
        )
    for index in range(blocks):
        net.comment(f"Block {index + 1}")
        block, dropped = f"block{index + 1}", drop_path * index / (blocks - 1)
        x = _add_branch(net, f"{block}_attended", x, _attention(net, block, x, width), dropped)
        x = _add_branch(net, block, x, _perceptron(net, block, x, width), dropped)
    net.comment("Embedding")
    x = _layer_norm(net, "features", x)
    if masked:
        token = f"bias_param {{ {gaussian(_DEVIATION, 'filler')} }}"
        x = net.layer("all_features", "RestoreTokens", [x, "places"], ["all_features"], token)
    x = net.norm(net.dense("hidden", x, width, bias=False, filler=gaussian(_DEVIATION)))
    return net.norm(net.dense("embedding", x, EMBEDDING_WIDTH, bias=False, filler=gaussian(_DEVIATION)))


def _tokens(net: Net, x: str, width: int) -> str:
    x = net.conv("patches", x, width, _PATCH, _PATCH, pad=0, bias=True, filler=pytorch_fillers(3 * _PATCH**2))
    x = net.layer("grid", "Permute", [x], ["grid"], "permute_param { order: [0, 2, 3, 1] }")
    x = net.layer(
        "tokens", "Reshape", [x], ["tokens"], f"reshape_param {{ shape {{ dim: [0, -1, {width}] }} }}"
    )
    table = f"bias_param {{ axis: 1 num_axes: 2 {gaussian(_DEVIATION, 'filler')} }}"
    return net.layer("positions", "Bias", [x], [x], table)


def _attention(net: Net, block: str, x: str, width: int) -> str:
    x = _linear(net, f"{block}_qkv", _layer_norm(net, f"{block}_norm1", x), 3 * width, bias=False)
    name = f"{block}_attention"
    x = net.layer(name, "Attention", [x], [name], f"attention_param {{ num_heads: {_HEADS} }}")
    return _linear(net, f"{block}_project", x, width)


def _perceptron(net: Net, block: str, x: str, width: int) -> str:
    x = _linear(net, f"{block}_widen", _layer_norm(net, f"{block}_norm2", x), 4 * width)
    x = net.layer(f"{x}_relu6", "ReLU6", [x], [x])
    return _linear(net, f"{block}_narrow", x, width)


def _add_branch(net: Net, name: str, x: str, branch: str, dropped: float) -> str:
    if dropped:
        ratio = f"dropout_param {{ dropout_ratio: {dropped:.4g} }}"
        net.layer(f"{branch}_drop", "DropPath", [branch], [branch], ratio)
    return net.add(name, x, branch)


def _linear(net: Net, name: str, x: str, outputs: int, *, bias: bool = True) -> str:
    return net.dense(name, x, outputs, bias=bias, axis=2, filler=gaussian(_DEVIATION))


def _layer_norm(net: Net, name: str, x: str) -> str:
    return net.layer(name, "LayerNorm", [x], [name])
