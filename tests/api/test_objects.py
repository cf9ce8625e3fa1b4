"""What scripts do with pycaffe's objects besides running them. Each use takes effect or raises."""

import copy
import pickle

import numpy as np
import pytest

import caffepy as caffe
from tests.api.test_pycaffe import FC, HERE, INPUT, net_of
from tests.api.test_replays import solver_of
from tests.support.layers import layer

LOSS = layer("Reduction", "loss_weight: 2", "y", "loss", "loss")


@pytest.fixture
def net(tmp_path):
    return net_of(tmp_path, INPUT + FC + LOSS + layer("ReLU", "", "y", "z", "relu"))


def test_the_members_with_an_underscore(net):
    assert list(net.blobs) == net._blob_names == ["x", "y", "loss", "z"]
    assert net._blobs == list(net.blobs.values()) and net._blob_loss_weights == [0, 0, 2, 0]
    assert (net._inputs, net._outputs, net._bottom_ids(3), net._top_ids(3)) == ([0], [2, 3], [1], [3])
    net.blobs["x"].data[...] = 1
    assert net._forward(0, 3) == pytest.approx(2 * net.blobs["y"].data.sum()) and net._forward(0, 1) == 0
    assert [batch["x"].sum() for batch in net._batch({"x": np.ones((3, 1))})] == [2, 1]


def test_a_split_blob_has_the_data_of_its_source(net):
    net.forward(x=np.ones((2, 3, 4, 4)))
    split = net.blobs["y_fc_0_split_1"]
    assert np.shares_memory(split.data, net.blobs["y"].data)
    with pytest.raises(caffe.UserError, match="no diff of its own"):
        split.diff[...] = 0


def test_an_assigned_parameter_is_shared(net, tmp_path):
    other, x = net_of(tmp_path, INPUT + FC), np.ones((2, 3, 4, 4))
    net.params["fc"][0] = other.params["fc"][0]
    other.params["fc"][0].data[...] = 0.5
    np.testing.assert_array_equal(net.forward(x=x)["z"], np.full((2, 3), 24))
    with pytest.raises(caffe.UserError, match=r"\(3,\) cannot share one of float32 \(3, 48\)"):
        net.params["fc"][1] = other.params["fc"][0]


@pytest.mark.parametrize(
    ("use", "error"),
    [
        ("net.blobs['x'] = np.ones(3)", caffe.UserError),
        ("net.params['fc'] = list(net.params['fc'])", caffe.UserError),
        ("net.params['fc'][0] = np.ones((3, 48))", TypeError),
        ("net.params = {}", AttributeError),
        ("net.blob_loss_weights['loss'] = 3", caffe.UserError),
        ("net.layers[1].blobs.add_blob(3)", caffe.UserError),
        ("net.layers[1].reshape([], [])", caffe.UserError),
        ("net.forward(blobs=['absent'])", KeyError),
        ("net.copy_from('absent')", RuntimeError),
        ("net.blobs['x'].reshape(-1, 3)", ValueError),
        ("copy.copy(net)", RuntimeError),
        ("copy.deepcopy(net.params)", RuntimeError),
        ("pickle.dumps(net.blobs['x'])", RuntimeError),
    ],
)
def test_a_use_that_would_do_nothing_raises(net, use, error):
    with pytest.raises(error):
        exec(use, {"net": net, "np": np, "copy": copy, "pickle": pickle})


def test_paths_may_be_bytes(net, tmp_path):
    net.save(weights := bytes(tmp_path / "net.caffemodel"))
    again = caffe.Net(bytes(tmp_path / "net.prototxt"), weights, caffe.TEST)
    np.testing.assert_array_equal(again.params["fc"][0].data, net.params["fc"][0].data)
    assert isinstance(again.layers[1], caffe.Layer)


@pytest.mark.parametrize("has_callbacks", [False, True])
def test_a_changed_solver_field_takes_effect_or_raises(tmp_path, has_callbacks):
    solver = solver_of(tmp_path, INPUT + FC + LOSS)
    assert type(solver) is caffe.SGDSolver
    if has_callbacks:
        solver.add_callback(lambda: None, lambda: None)
    solver.step(1)
    solver.param.momentum, solver.param.base_lr = 0, 1
    solver.step(1)
    np.testing.assert_allclose(solver.net.params["fc"][1].diff, 4)
    solver.param.type = "Adam"
    with pytest.raises(caffe.UserError, match=r"solver\.param\.type cannot change"):
        solver.step(1)
    assert solver.param.type == "SGD"


def test_a_python_layer_that_writes_to_a_shared_bottom_is_told(tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(HERE)
    python = layer("Python", 'python_param { module: "user_layers" layer: "ClearsItsBottom" }', "x", "z")
    net_of(tmp_path, INPUT + FC + python).forward(x=np.ones((2, 3, 4, 4)))
    assert "will not see" not in capfd.readouterr().err
    net_of(tmp_path, INPUT + python + FC).forward(x=np.ones((2, 3, 4, 4)))
    assert "later layers will not see what it writes to 'x'" in capfd.readouterr().err
