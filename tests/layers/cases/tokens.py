"""Layers for sequences of tokens, whose four axes are not those of an image."""

import numpy as np

from tests.support.layers import Case, layer


def permute(order, bottom="x", top="y"):
    return layer("Permute", f"permute_param {{ order: {list(order)} }}", bottom, top, f"to {top}")


def reshape(shape, bottom, top):
    return layer("Reshape", f"reshape_param {{ shape {{ dim: {list(shape)} }} }}", bottom, top, f"to {top}")


def case(name, layers, **inputs):
    return Case(name, layers, inputs, in_caffe=False)


def product(name, x, z):
    return case(f"MatMul, {name}", layer("MatMul", "", "x z"), x=x, z=z)


# As an imported transformer has it: 3 heads of width 4, over 5 tokens.
SPELLED_OUT_ATTENTION = (
    reshape((0, 0, 9, 4), "x", "split")
    + permute((0, 2, 1, 3), "split", "heads")
    + layer("Slice", "", "heads", "q k v")
    + permute((0, 1, 3, 2), "k", "kt")
    + layer("MatMul", "", "q kt", "products", "scores")
    + layer("Power", "power_param { scale: 0.5 }", "products", "scaled")
    + layer("Softmax", "softmax_param { axis: 3 }", "scaled", "weights")
    + layer("MatMul", "", "weights v", "mixed", "mixture")
    + permute((0, 2, 1, 3), "mixed", "tokens")
    + reshape((0, 0, 12), "tokens", "y")
)

MASKED = (
    layer("DropTokens", "dropout_param { dropout_ratio: 0.3 }", "x", "kept places", "drop")
    + layer("TanH", "", "kept", "bent")
    + layer("RestoreTokens", "", "bent places", "y", "restore")
)

WIDE = np.linspace(-7.1, 7.2, 2 * 37).reshape(2, 37)  # past every bend of the curves

CASES = [
    *(case(kind, layer(kind), x=WIDE) for kind in ("GELU", "ReLU6", "HardSigmoid", "HardSwish")),
    case("GELU, approximate", layer("GELU", "gelu_param { approximate: true }"), x=WIDE),
    case("LayerNorm", layer("LayerNorm"), x=(2, 5, 37)),
    case(
        "LayerNorm, channels", layer("LayerNorm", "layer_norm_param { axis: 1 eps: 0.25 }"), x=(2, 19, 3, 4)
    ),
    case("LayerNorm, an image's width", layer("LayerNorm"), x=(2, 3, 4, 5)),
    case(
        "LayerNorm, after Permute",
        permute((0, 2, 3, 1), "x", "z") + layer("LayerNorm", "", "z"),
        x=(2, 6, 4, 5),
    ),
    case("ClassToken", layer("ClassToken"), x=(3, 4, 5)),
    case("DropTokens and RestoreTokens", MASKED, x=(3, 7, 19)),
    case("DropPath", layer("DropPath"), x=(9, 3, 4, 5)),
    case("Permute, channels last", permute((0, 2, 3, 1)), x=(2, 3, 4, 5)),
    case("Permute, axes left out", permute((2,)), x=(2, 3, 4, 5, 2)),
    case(
        "Permute, then Flatten", permute((0, 2, 3, 1), "x", "z") + layer("Flatten", "", "z"), x=(2, 3, 4, 5)
    ),
    product("matrices", (3, 20), (20, 5)),
    product("a batch", (2, 3, 4), (2, 4, 5)),
    product("heads", (2, 3, 4, 5), (2, 3, 5, 6)),
    product("one right factor", (2, 3, 4, 5), (5, 6)),
    product("one left factor", (4, 5), (3, 5, 6)),
    product("both broadcast", (2, 1, 4, 5), (1, 3, 5, 1)),
    case("MatMul, a blob by itself", layer("MatMul", "", "x x"), x=(2, 4, 4)),
    case("Attention", layer("Attention", "attention_param { num_heads: 3 }"), x=(2, 5, 36)),
    case("Attention, one head", layer("Attention", "attention_param { scale: 0.25 }"), x=(2, 19, 12)),
    case("Attention, spelled out", SPELLED_OUT_ATTENTION, x=(2, 5, 36)),
]
