import numpy as np

from caffepy.schema import pb
from tests.support.layers import Case, labels, layer

IMAGE = {"x": (2, 21, 5, 4)}  # 21 channels: a full vector, a short one and a single lane
TWO = {"x": (2, 21, 3, 2), "z": (2, 21, 3, 2)}
SCORES = {"x": (6, 37), "label": labels(6, 37)}
PIXEL_SCORES = {"x": (2, 4, 3, 2), "label": labels((2, 1, 3, 2), 4)}


def convolution(name, fields, shape):
    return Case(
        f"convolution {name}", layer("Convolution", f"convolution_param {{ {fields} }}"), {"x": shape}
    )


def pooling(name, fields, tops="y", shape=(2, 21, 6, 5), **options):
    return Case(
        f"pooling {name}",
        layer("Pooling", f"pooling_param {{ {fields} }}", tops=tops),
        {"x": shape},
        **options,
    )


def softmax_loss(name, fields, inputs):
    return Case(f"softmax loss {name}", layer("SoftmaxWithLoss", fields, "x label"), inputs)


def accuracy(name, fields, inputs, tops="y"):
    text = layer("Accuracy", f"accuracy_param {{ {fields} }}", "x label", tops)
    return Case(f"accuracy {name}", text, inputs, has_backward=False)


NORMALIZED = layer("BatchNorm", tops="n") + layer("Scale", "scale_param { bias_term: true }", "n", "s")
RESIDUAL = NORMALIZED + layer("Eltwise", "", "z s", "e")
THREE_BY_THREE = "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"

CASES = [
    convolution("3x3", "num_output: 18 kernel_size: 3 pad: 1", (2, 17, 7, 6)),
    convolution("1x1", "num_output: 5 kernel_size: 1 bias_term: false", (2, 19, 3, 4)),
    convolution("strided", "num_output: 4 kernel_size: 5 stride: 2 pad: 2", (2, 3, 9, 8)),
    convolution("grouped", "num_output: 6 kernel_size: 3 group: 2 dilation: 2", (2, 4, 7, 8)),
    convolution("depthwise", "num_output: 21 kernel_size: 3 group: 21 pad: 1 stride: 2", (2, 21, 5, 6)),
    convolution(
        "oblong", "num_output: 3 kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 2 stride: [2, 1]", (1, 2, 5, 4)
    ),
    Case("convolution of two", layer("Convolution", THREE_BY_THREE, "x z", "y u"), TWO),
    Case("inner product", layer("InnerProduct", "inner_product_param { num_output: 3 }"), IMAGE),
    Case(
        "inner product transposed",
        layer("InnerProduct", "inner_product_param { num_output: 7 axis: 3 transpose: true }"),
        IMAGE,
    ),
    pooling("max", "pool: MAX kernel_size: 3 stride: 2"),
    pooling(
        "max padded with mask",
        "pool: MAX kernel_h: 2 kernel_w: 3 stride: 2 pad: 1",
        "y mask",
        has_backward=False,
    ),
    pooling("max in tiles", "pool: MAX kernel_size: 2 stride: 2 pad: 1", shape=(2, 20, 5, 6)),
    pooling("max global", "pool: MAX global_pooling: true", shape=(1, 5, 17, 16)),
    pooling("average", "pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    pooling("average global", "pool: AVE global_pooling: true"),
    pooling("average global narrow", "pool: AVE global_pooling: true", shape=(2, 3, 8, 5), in_caffe=False),
    pooling("floor", "pool: AVE kernel_size: 3 stride: 2 round_mode: FLOOR", in_caffe=False),
    Case("batch norm", layer("BatchNorm"), IMAGE),
    Case("batch norm stored", layer("BatchNorm"), IMAGE, pb.TEST),
    Case("batch norm of sequences", layer("BatchNorm"), {"x": (3, 4, 5)}),
    Case("batch norm of a vector", layer("BatchNorm"), {"x": (9,)}, in_caffe=False),
    Case("scale", layer("Scale", "scale_param { bias_term: true }"), IMAGE),
    Case("scale scalar", layer("Scale", "scale_param { num_axes: 0 bias_term: true }"), IMAGE),
    Case("scale to the end", layer("Scale", "scale_param { axis: 2 num_axes: -1 }"), IMAGE),
    Case("scale by a bottom", layer("Scale", "scale_param { axis: 0 }", "x z"), IMAGE | {"z": (2, 21)}),
    Case("relu", layer("ReLU"), IMAGE),
    Case("relu leaky", layer("ReLU", "relu_param { negative_slope: 0.1 }"), {"x": (3, 7)}),
    Case("relu folding", layer("ReLU", "relu_param { negative_slope: -1 }"), IMAGE),
    Case("prelu", layer("PReLU"), IMAGE),
    Case("prelu shared", layer("PReLU", "prelu_param { channel_shared: true }"), IMAGE),
    Case("fused relu", NORMALIZED + layer("ReLU", "", "s"), IMAGE),
    Case("fused prelu", NORMALIZED + layer("PReLU", "", "s"), IMAGE),
    Case("fused stored", NORMALIZED + layer("ReLU", "", "s"), IMAGE, pb.TEST),
    Case("fused residual", RESIDUAL, TWO),
    Case("fused residual relu", RESIDUAL + layer("ReLU", "", "e"), TWO),
    Case("fused residual prelu", RESIDUAL + layer("PReLU", "", "e"), TWO),
    Case("fused sum relu", layer("Eltwise", "", "x z", "e") + layer("ReLU", "", "e"), TWO),
    Case("eltwise weighted", layer("Eltwise", "eltwise_param { coeff: [1, -2, 0.5] }", "x z x"), TWO),
    Case("eltwise product", layer("Eltwise", "eltwise_param { operation: PROD }", "x z x"), TWO),
    Case(
        "eltwise max",
        layer("Eltwise", "eltwise_param { operation: MAX }", "x z u"),
        TWO | {"u": TWO["x"]},
    ),
    Case(
        "eltwise max ties",
        layer("Eltwise", "eltwise_param { operation: MAX }", "x z u"),
        dict.fromkeys("xzu", np.ones((2, 3))),
        true_gradient=False,
    ),
    Case("concat channels", layer("Concat", "", "x z"), {"x": (2, 21, 3, 2), "z": (2, 3, 3, 2)}),
    Case("concat rows", layer("Concat", "concat_param { axis: -2 }", "x z x"), TWO),
    Case("dropout", layer("Dropout", "dropout_param { dropout_ratio: 0.3 }"), IMAGE, in_caffe=False),
    Case("dropout in test", layer("Dropout"), IMAGE, pb.TEST),
    Case("lrn", layer("LRN", "lrn_param { k: 2 alpha: 0.5 }"), {"x": (2, 37, 2, 3)}),
    Case("lrn within", layer("LRN", "lrn_param { norm_region: WITHIN_CHANNEL local_size: 3 k: 2 }"), IMAGE),
    Case("softmax", layer("Softmax"), IMAGE),
    Case("softmax over rows", layer("Softmax", "softmax_param { axis: 2 }"), IMAGE),
    softmax_loss("weighted", "loss_weight: 0.5", SCORES),
    softmax_loss("ignoring", "loss_param { ignore_label: 1 }", PIXEL_SCORES),
    softmax_loss("by batch", "loss_param { normalize: false }", PIXEL_SCORES),
    softmax_loss("full", "loss_param { normalization: FULL ignore_label: 0 }", PIXEL_SCORES),
    softmax_loss("summed", "loss_param { normalization: NONE }", SCORES),
    Case(
        "softmax loss with probabilities",
        layer("SoftmaxWithLoss", "", "x label", "y p"),
        PIXEL_SCORES,
        in_caffe=False,
    ),
    accuracy("top 20", "top_k: 20", SCORES),
    accuracy("by class", "ignore_label: 2", PIXEL_SCORES, "y recall"),
    Case(
        "branches with shared weights",
        layer("Convolution", f'param {{ name: "w" }} {THREE_BY_THREE}', "x", "a", "first")
        + layer("ReLU", "", "a", "a")
        + layer("Convolution", f'param {{ name: "w" }} {THREE_BY_THREE} loss_weight: 0.1', "a", "b", "second")
        + layer("Eltwise", "", "a b x"),
        {"x": (2, 4, 5, 5)},
    ),
    Case(
        "weights shared across shapes",
        layer("Convolution", f'param {{ name: "w" }} {THREE_BY_THREE}', "x", "a")
        + layer(
            "InnerProduct",
            'param { name: "w" share_mode: PERMISSIVE } inner_product_param { num_output: 3 }',
            "a",
        ),
        {"x": (2, 2, 3, 2)},
    ),
]
