"""What `import` does with files that no exporter of today wrote, and what it refuses."""

import os

import numpy as np
import pytest

import caffepy
from caffepy.schema import read_net
from tests.interchange.runtimes import assert_matches, in_onnxruntime
from tests.support.cli import refused, run
from tests.support.paths import ROOT

onnx = pytest.importorskip("onnx")


def write(folder, body, x="float[N, 4, 6, 6]", outputs="y", opset=13, **weights):
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "vendor" : 1]>'
    model = onnx.parser.parse_model(f"{header} model ({x} x) => ({results}) {{ {body} }}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(values, name) for name, values in weights.items()
    )
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def drawn(*shape):
    return np.random.default_rng(len(shape)).uniform(0.5, 2, shape).astype(np.float32)


def importing(path, *flags):
    return ("import", "--cpu", path, "--output", path.with_name("net"), *flags)


def refusal(path, *flags):
    before = set(path.parent.iterdir())
    message = refused(*importing(path, *flags))
    assert str(path) in message and set(path.parent.iterdir()) == before
    return message


FORMULAS = {
    "constants on either side": (
        "a = Sub(c, x)  b = Div(x, c)  d = Div(c, c)  e = Mul(a, d)  y = Sub(e, b)",
        {"c": drawn(4, 1, 6)},
    ),
    "a blob broadcast": ("m = ReduceMean<axes = [1]>(x)  s = Sigmoid(m)  y = Div(x, s)", {}),
    "a scaled Gemm": (
        "f = Flatten(x)  y = Gemm<alpha = 0.5, beta = 2.0>(f, w, b)",
        {"w": drawn(144, 3), "b": drawn(1, 3)},
    ),
    "parts": (
        "a, b = Split<axis = 1>(x)  y = Slice(b, starts, ends, axes)",
        {"starts": np.array([1, -2]), "ends": np.array([4, 99]), "axes": np.array([2, 3])},
    ),
    "ONNX's own hard sigmoid": ("h = HardSigmoid(x)  y = Mul(x, h)", {}),
    "pooling that rounds up": ("y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)", {}),
    "nothing": ("y = Identity(x)", {}),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(name, tmp_path):
    body, weights = FORMULAS[name]
    path = write(tmp_path, body, **weights)
    run(*importing(path))
    net = caffepy.Net(str(tmp_path / "net.prototxt"), caffepy.TEST, weights=str(tmp_path / "net.caffemodel"))
    x = drawn(5, 4, 6, 6) - 1
    net.blobs["x"].reshape(*x.shape)
    results = net.forward(x=x)
    assert list(results) == ["y"]
    assert_matches(results["y"], in_onnxruntime(path, {"x": x}))


def test_names_stay_as_they_were_written(tmp_path):
    path = write(tmp_path, "a = Relu(x)  b = Tanh(a)", outputs="a b")
    model, name = onnx.load(path), 'é "quoted" } [1]\\\n' * 9
    model.graph.output[1].name = model.graph.node[1].output[0] = name
    onnx.save(model, path)
    run(*importing(path))
    assert [layer.top[0] for layer in read_net(tmp_path / "net.prototxt").layer] == ["x", "a", name]


def test_file_names_need_not_be_utf8(tmp_path):
    name = os.fsdecode("modèle".encode("latin-1"))
    path = write(tmp_path, "y = Relu(x)").rename(tmp_path / f"{name}.onnx")
    run("import", "--cpu", path, "--output", tmp_path / name)
    assert read_net(tmp_path / f"{name}.prototxt").layer[1].type == "ReLU"


def test_all_that_is_missing_is_named_at_once(tmp_path):
    body = "a = Sin(x)  b = Erf(a)  c = Sin(b)  y = Conv<pads = [0, 0, 1, 1]>(c, w)"
    message = refusal(write(tmp_path, body, w=drawn(2, 4, 3, 3)))
    assert (
        "Sin (2 in all, first at 'a')" in message and "Erf" in message and "Conv with more padding" in message
    )


def test_ops_that_onnxruntime_lacks_too_are_named(tmp_path):
    assert "Sin, vendor.Magic" in refusal(write(tmp_path, "a = vendor.Magic(x)  y = Sin(a)"))


def test_a_net_that_mixes_samples_fails_the_check(tmp_path):
    assert "differs from onnxruntime's" in refusal(write(tmp_path, "y = Softmax<axis = 0>(x)"))


def test_inputs_must_be_floats_of_a_known_shape(tmp_path):
    assert "INT64" in refusal(write(tmp_path, "y = Cast<to = 1>(x)", "int64[N, 4]"))
    path = write(tmp_path, "y = Relu(x)", "float[N, 3, H, W]")
    assert "--shape 3,224,224" in refusal(path)
    assert "check --shape" in refusal(path, "--shape", "1,5,7")
    run(*importing(path, "--shape", "3,5,7"))
    assert read_net(tmp_path / "net.prototxt").layer[0].input_param.shape[0].dim == [1, 3, 5, 7]


def test_damaged_files(tmp_path):
    path = write(tmp_path, "y = Conv(x, w)", w=drawn(20, 4, 3, 3))
    whole = path.read_bytes()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data")
    (tmp_path / "model.onnx.data").write_bytes(b"short")
    # Older versions of onnx do not notice, and leave it to onnxruntime.
    assert any(cause in refusal(path) for cause in ("beside it", "Deserialize tensor w failed"))
    (tmp_path / "model.onnx.data").unlink()
    assert "model.onnx.data" in refusal(path)
    for content in (whole[:-999], b"", b"version https://git-lfs"):
        path.write_bytes(content)
        assert "not a whole ONNX model" in refusal(path)


def test_weights_past_the_limit_are_refused_unread(tmp_path):
    path = write(tmp_path, "y = Conv(x, w)", w=drawn(20, 4, 3, 3))
    model = onnx.load(path)
    model.graph.initializer[0].dims[0] = 2**24
    onnx.save(model, path, save_as_external_data=True)
    assert "limit of 2 GB" in refusal(path)


def test_an_edited_net_is_not_replaced(tmp_path):
    (tmp_path / "net.prototxt").write_text("mine")
    assert "net.prototxt: this file exists" in refused(*importing(write(tmp_path, "y = Relu(x)")))
    assert (tmp_path / "net.prototxt").read_text() == "mine"


def test_a_state_dict_needs_a_net_and_a_whole_file(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    path, net = tmp_path / "model.safetensors", ROOT / "models/iresnet50/net.prototxt"
    safetensors.save_file({"fc.weight": drawn(2, 3)}, path)
    assert "--model" in run(*importing(path), status=2).stderr
    assert "its keys ('fc.weight')" in refusal(path, "--model", net)
    path.write_bytes(path.read_bytes()[:-1])
    assert "not a whole safetensors file" in refusal(path, "--model", net)
