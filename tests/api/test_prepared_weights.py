"""A TEST net reads prepared copies of its weights, which must follow every change of the weights."""

import json

import numpy as np
import pytest

import caffepy as caffe
from caffepy.program.ops import Prepare, Product
from caffepy.runtime import Executable
from tests.api.test_pycaffe import net_of
from tests.api.test_replays import solver_of
from tests.support.cli import run
from tests.support.layers import layer


def convolution(bottom, top, fields, extra=""):
    filler = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" }'
    text = f"convolution_param {{ num_output: 32 {fields} {filler} }} {extra}"
    return layer("Convolution", text, bottom, top, top)


SHARED = 'param { name: "w" } param { name: "b" }'
NET = (
    layer("Input", "input_param { shape { dim: [1, 32, 12, 12] } }", "", "x")
    + (convolution("x", "a", "kernel_size: 3 pad: 1", SHARED) + layer("PReLU", "", "a", "a"))
    + (convolution("a", "b", "kernel_size: 1") + layer("Scale", "", "b", "b"))
    + (layer("Eltwise", "", "b x", "c") + layer("ReLU", "", "c", "c"))
    + convolution("c", "d", "kernel_size: 2 stride: 2")
    + convolution("d", "e", "kernel_size: 3 pad: 1", SHARED)
    + convolution("e", "y", "kernel_size: 3 group: 32")
)
LOSS = layer("Reduction", "reduction_param { operation: ASUM } loss_weight: 0.1", "y", "loss")
FORWARD_HOOK = []


class Calling(caffe.Layer):
    """Passes its bottom on, and calls whatever the test wants called in the middle of a pass."""

    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data
        FORWARD_HOOK[0]()

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff


@pytest.fixture
def net(tmp_path):
    net = net_of(tmp_path, NET)
    net.blobs["x"].data[...] = np.random.default_rng(0).standard_normal(net.blobs["x"].shape)
    net.forward()
    return net


def assert_is_current(net, folder):
    """Compares with a TRAIN net, which keeps no copies."""
    result = net.forward()["y"].copy()
    net.save(folder / "now.caffemodel")
    plain = net_of(folder, NET, caffe.TRAIN)
    plain.copy_from(folder / "now.caffemodel")
    plain.blobs["x"].reshape(*net.blobs["x"].shape)
    expected = plain.forward(x=net.blobs["x"].data)["y"]
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    return result


def test_only_changed_weights_are_prepared_again(net, monkeypatch):
    ops = net._net.compiled().program.ops
    assert [bool(op.prepared) for op in ops if isinstance(op, Product)] == [True] * 5
    ran, usual = [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda self: (ran.extend(self.program.ops), usual(self)))
    net.params["d"][0].data.sum()
    net.forward()
    net.params["y"][0].data[0] += 1
    net.forward()
    assert [op.layer for op in ran if isinstance(op, Prepare)] == ["y"]


def test_they_follow_a_script_and_a_file(net, tmp_path):
    results, held = [assert_is_current(net, tmp_path)], net.params["a"][0].data
    net.save(tmp_path / "first.caffemodel")
    for name in ("b", "Scale", "d", "y"):
        net.params[name][0].data[...] *= 1.5
        results.append(assert_is_current(net, tmp_path))
    held *= -1
    results.append(assert_is_current(net, tmp_path))
    assert len({each.tobytes() for each in results}) == len(results)
    net.copy_from(tmp_path / "first.caffemodel")
    np.testing.assert_array_equal(net.forward()["y"], results[0])


def test_they_follow_the_shapes(net, tmp_path):
    for shape in [(1, 32, 6, 8), (3, 32, 30, 20), (1, 32, 6, 8), (1, 32, 12, 12)]:
        net.blobs["x"].reshape(*shape)
        net.blobs["x"].data[...] = np.random.default_rng(1).standard_normal(shape)
        assert_is_current(net, tmp_path)


@pytest.mark.parametrize("runs_inside_the_step", [False, True])
def test_they_follow_a_solver(net, tmp_path, runs_inside_the_step):
    FORWARD_HOOK[:] = [net.forward if runs_inside_the_step else list]
    calling = layer("Python", f'python_param {{ module: "{__name__}" layer: "Calling" }}', "y", "y")
    solver = solver_of(tmp_path, NET + calling + LOSS)
    solver.net.blobs["x"].data[...] = net.blobs["x"].data
    net.share_with(solver.net)
    before = assert_is_current(net, tmp_path)
    solver.step(1)
    assert not np.allclose(assert_is_current(net, tmp_path), before, atol=1e-2)


@pytest.mark.parametrize("lender", ["the net itself", "another net", "a net that then borrows"])
def test_they_follow_a_blob_that_two_layers_share(tmp_path, lender):
    text = layer("Input", "input_param { shape { dim: [1, 32, 4, 4] } }", "", "x")
    text += "".join(convolution("x", top, "kernel_size: 3 bias_term: false") for top in "ab")
    text = text.replace(' bias_filler { type: "gaussian" }', "")
    net, other, third = (net_of(tmp_path, text) for _ in range(3))
    for name in "ab":
        net.params[name][0] = (net if lender == "the net itself" else other).params["a"][0]
    if lender == "a net that then borrows":
        other.share_with(third)
    net.blobs["x"].data[...] = 1
    assert all(top.any() for top in net.forward().values())
    net.params["a"][0].data[...] = 0
    assert not any(top.any() for top in net.forward().values())
    assert third.params["a"][0].data.any()


def test_the_dry_run_counts_them(net, tmp_path):
    report = json.loads(
        run("dry-run", "--model", tmp_path / "net.prototxt", "--phase=TEST", "--json", "--cpu").stdout
    )
    blocks = net._net.runtime.memory._blocks
    copies = [
        block.nbytes for buffer, block in blocks.items() if buffer.name.endswith(("folded", "prepared"))
    ]
    assert report["weight_copies"] == sum(copies) > report["parameters"]
