"""A small net with each kind of residual block that the passes over ops look for."""

from tests.support.layers import layer

_SOURCE = """layer { name: "data" type: "DummyData" top: "data" top: "label" dummy_data_param {
  shape { dim: 4 dim: 3 dim: 8 dim: 8 } shape { dim: 4 }
  data_filler { type: "gaussian" } data_filler { type: "uniform" min: 0 max: 2.9 } } }
"""
_FILLER = 'weight_filler { type: "xavier" }'


def residual_net(channels=16):
    text = [_SOURCE]

    def add(kind, bottoms, fields=""):
        name = f"b{len(text)}"
        text.append(layer(kind, fields, bottoms, name, name))
        return name

    def convolve(x, size=3, stride=1, bias=False):
        window = f"kernel_size: {size} pad: {size // 2} stride: {stride}"
        fields = f"num_output: {channels} {window} bias_term: {bias:d} {_FILLER}"
        return add("Convolution", x, f"convolution_param {{ {fields} }}")

    def normalise(x):
        return add("Scale", add("BatchNorm", x), "scale_param { bias_term: true }")

    def resnet_block(x, stride):
        branch = normalise(convolve(add("ReLU", normalise(convolve(x, 1, stride)))))
        shortcut = x if stride == 1 else normalise(convolve(x, 1, stride))
        return add("ReLU", add("Eltwise", f"{shortcut} {branch}"))

    def iresnet_block(x, projects):
        branch = normalise(convolve(add("PReLU", normalise(convolve(normalise(x))))))
        return add("Eltwise", f"{branch} {normalise(convolve(x, 1)) if projects else x}")

    def sphereface_block(x):
        return add("Eltwise", f"{x} {add('PReLU', convolve(add('ReLU', convolve(x, bias=True)), bias=True))}")

    x = add("ReLU", normalise(convolve("data")))
    x = add("Pooling", x, "pooling_param { pool: MAX kernel_size: 3 stride: 2 }")
    x = resnet_block(resnet_block(x, stride=1), stride=2)
    x = sphereface_block(iresnet_block(iresnet_block(x, projects=True), projects=False))
    scores = add("InnerProduct", x, f"inner_product_param {{ num_output: 3 {_FILLER} }}")
    add("SoftmaxWithLoss", f"{scores} label")
    return "".join(text)
