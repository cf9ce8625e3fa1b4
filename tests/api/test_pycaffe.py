"""To record again: $CAFFEPY_BVLC_CAFFE/bin/python tests/api/script.py caffe tests/api/recorded.npz"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffepy as caffe
from tests.support import cuda
from tests.support.cli import refused, run
from tests.support.layers import layer
from tests.support.mpi import run_ranks
from tests.support.paths import BVLC_CAFFE, needs_caffe, python_path
from tests.support.training import saved_weights, write_images, write_job

HERE = Path(__file__).parent
INPUT = layer("Input", "input_param { shape { dim: 2 dim: 3 dim: 4 dim: 4 } }", "", "x")
FC = layer(
    "InnerProduct", 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }', name="fc"
)


def assert_script_gives_the_recorded_results(folder, python, module, *flags, env=None):
    environment = os.environ | {"PYTHONPATH": python_path() if module == "caffepy" else ""} | (env or {})
    command = [python, HERE / "script.py", module, "results.npz", *flags]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    results, recorded = np.load(folder / "results.npz"), np.load(HERE / "recorded.npz")
    assert results.files == recorded.files
    tolerance = 2e-2 if "gpu" in flags else 2e-4  # a GPU multiplies in TF32
    for name, wanted in recorded.items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                results[name], wanted, tolerance, tolerance / 50, err_msg=name, strict=True
            )
        else:
            np.testing.assert_array_equal(results[name], wanted, err_msg=name)


def net_of(folder, text, phase=caffe.TEST):
    (folder / "net.prototxt").write_text(text)
    return caffe.Net(folder / "net.prototxt", phase)


def test_a_pycaffe_script_gives_caffes_results(tmp_path):
    assert_script_gives_the_recorded_results(tmp_path, sys.executable, "caffepy")


@needs_caffe
def test_the_recorded_results_are_caffes(tmp_path):
    assert_script_gives_the_recorded_results(tmp_path, BVLC_CAFFE / "bin" / "python", "caffe")


@pytest.mark.slow
def test_the_script_under_the_cuda_stand_ins(tmp_path):
    assert_script_gives_the_recorded_results(
        tmp_path, sys.executable, "caffepy", "gpu", env=cuda.environment()
    )


def test_every_public_name_exists():
    assert all(getattr(caffe, name) is not None for name in caffe.__all__)
    assert caffe.layers.Parameter().to_proto().layer[0].type == "Parameter"


def test_arrays_are_contiguous_and_stay_in_place(tmp_path):
    net = net_of(tmp_path, INPUT + layer("ReLU"))
    x, y = net.blobs["x"].data, net.blobs["y"].data
    assert x.flags.c_contiguous and x.dtype == np.float32
    x.reshape(-1)[5] = 7
    assert net.forward()["y"] is y
    assert y[0, 0, 1, 1] == y.sum() == 7


def test_the_seed_decides_the_weights(tmp_path):
    def weights(seed=None):
        if seed is not None:
            caffe.set_random_seed(seed)
        return net_of(tmp_path, INPUT + FC).params["fc"][0].data

    first, second = weights(3), weights()
    assert np.array_equal(first, weights(3)) and not np.array_equal(first, second)


def test_a_net_recovers_from_mistakes(tmp_path):
    labels = layer("Input", "input_param { shape { dim: 2 } }", "", "label")
    net = net_of(tmp_path, INPUT + labels + FC + layer("SoftmaxWithLoss", "", "y label", "loss"))
    with pytest.raises(caffe.UserError, match=r"label 9 .* range 0 to 2"):
        net.forward(x=np.zeros((2, 3, 4, 4)), label=[0, 9])
    net.blobs["x"].reshape(2, 3, 5, 5)
    with pytest.raises(caffe.UserError, match=r"layer 'fc'.*\(3, 75\)"):
        net.forward()
    net.blobs["x"].reshape(2, 3, 4, 4)
    with pytest.raises(ValueError, match="Did you mean 'fc'"):
        net.forward(end="fc1")
    assert net.forward(x=np.zeros((2, 3, 4, 4)), label=[0, 1])["loss"] == pytest.approx(np.log(3))


def test_hooks_see_each_layer(tmp_path):
    net, seen = net_of(tmp_path, INPUT + layer("Power", "power_param { shift: 1 }")), []
    net.before_forward(lambda index: seen.append((index, float(net.blobs["y"].data.max()))))
    net.after_forward(lambda index: seen.append((index, float(net.blobs["y"].data.max()))))
    net.forward()
    assert seen == [(0, 0), (0, 0), (1, 0), (1, 1)]


def test_memory_data_takes_arrays(tmp_path):
    fields = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    net = net_of(tmp_path, layer("MemoryData", fields, "", "x label"))
    net.set_input_arrays(np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1), np.arange(4, dtype=np.float32))
    assert [net.forward()["x"].ravel().tolist() for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]


def test_images_load_as_rgb(tmp_path):
    import cv2

    cv2.imwrite(str(tmp_path / "red.png"), np.full((4, 6, 3), (0, 0, 255), np.uint8))
    image = caffe.io.load_image(tmp_path / "red.png")
    assert caffe.io.resize_image(image, (2, 3)).tolist() == [[[1, 0, 0]] * 3] * 2
    assert caffe.io.load_image(tmp_path / "red.png", color=False).shape == (4, 6, 1)


def solve(path):
    caffe.get_solver(path).solve()


def test_the_python_solver_on_two_ranks_trains_as_the_command_does(tmp_path):
    source, fields = (
        write_images(tmp_path / "images"),
        {"precision": "FP64", "test_iter": 3, "test_interval": 9},
    )
    run("train", "--cpu", "--solver", write_job(tmp_path / "a", source, 8, **fields))
    run_ranks(2, solve, str(write_job(tmp_path / "b", source, 4, **fields)))
    weights = (saved_weights(tmp_path / name / "run_iter_20.caffemodel") for name in "ab")
    np.testing.assert_allclose(*weights, rtol=0, atol=1e-9)


def test_train_follows_python_layers_that_change_shape(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    body = layer("Python", 'python_param { module: "user_layers" layer: "GrowingData" }', "", "x", "data")
    body += layer("Python", 'python_param { module: "user_layers" layer: "LearnedScale" param_str: "1" }')
    body += layer("Reduction", "reduction_param { operation: SUMSQ } loss_weight: 0.1", "y", "loss")
    fields = {"body": body, "data": "", "max_iter": 4, "test_iter": 2, "test_interval": 2, "display": 1}
    run("train", "--cpu", "--solver", write_job(tmp_path / "a", "", **fields))
    solve(write_job(tmp_path / "b", "", **fields))
    weights = (saved_weights(tmp_path / name / "run_iter_4.caffemodel") for name in "ab")
    np.testing.assert_allclose(*weights, rtol=1e-5)


def test_a_missing_python_module_is_explained(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        layer("Python", 'python_param { module: "absent" layer: "A" }', "")
    )
    assert "PYTHONPATH" in refused("time", "--cpu", "--model", tmp_path / "net.prototxt")


def solver_of(folder, text, fields=""):
    (folder / "solver.prototxt").write_text(
        f'net_param {{ {text} }} base_lr: 0.1 lr_policy: "fixed" {fields}'
    )
    return caffe.get_solver(folder / "solver.prototxt")


def test_a_sampled_classifier_still_learns_after_a_reshape(tmp_path):
    labels = layer("Input", "input_param { shape { dim: 2 } }", "", "label")
    fields = "sample_rate: 0.5 inner_product_param { num_output: 30 }"
    solver = solver_of(
        tmp_path, INPUT + labels + layer("InnerProductSoftmaxWithLoss", fields, "x label", "loss", "fc")
    )
    solver.net.blobs["x"].reshape(3, 3, 4, 4)
    solver.net.blobs["label"].reshape(3)
    solver.step(1)
    assert solver.net.params["fc"][1].data[0] > 0


def test_a_test_net_borrows_weights_that_a_layer_of_its_own_names_first(tmp_path):
    fields = 'param { name: "w" } inner_product_param { num_output: 3 }'
    own = layer("InnerProduct", f"{fields} include {{ phase: TEST }}", "x", "z", "own")
    solver = solver_of(tmp_path, INPUT + own + layer("InnerProduct", fields, name="fc"), "test_iter: 1")
    solver.net.params["fc"][0].data[...] = 1
    assert (solver.test_nets[0].params["fc"][0].data == 1).all()


def test_a_python_layers_blobs_are_its_params(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    fields = 'python_param { module: "user_layers" layer: "LearnedScale" param_str: "1" }'
    net = net_of(
        tmp_path, INPUT.replace("dim: 3 dim: 4 dim: 4", "dim: 2 dim: 2 dim: 3") + layer("Python", fields)
    )
    net.layers[1].blobs[0].data[...] = 5
    assert (net.forward(x=np.ones((2, 2, 2, 3)))["y"] == 5).all()


def test_an_inner_blob_can_be_reshaped_and_a_parameter_cannot(tmp_path):
    net = net_of(tmp_path, INPUT + FC + layer("ReLU", "", "y", "z", "relu"))
    with pytest.raises(ValueError, match="a parameter keeps its shape"):
        net.params["fc"][0].reshape(4, 48)
    net.blobs["y"].reshape(5, 3)
    assert net.forward(start="relu")["z"].shape == (5, 3)
    assert net.forward()["z"].shape == (2, 3)


def test_share_with_changes_nothing_if_a_layer_differs(tmp_path):
    second = FC.replace('"fc"', '"fc2"').replace('"y"', '"z"')
    net = net_of(tmp_path, INPUT + FC + second)
    other = net_of(tmp_path, INPUT + FC + second.replace("num_output: 3", "num_output: 4"))
    with pytest.raises(caffe.UserError, match=r"layer 'fc2'.*\(3, 48\).*\(4, 48\)"):
        net.share_with(other)
    assert not np.array_equal(net.params["fc"][0].data, other.params["fc"][0].data)


def test_blobs_written_in_the_prototxt_are_the_first_weights(tmp_path):
    fields = "convolution_param { num_output: 1 kernel_size: 2 bias_term: false }"
    net = net_of(
        tmp_path, INPUT + layer("Convolution", f"{fields} blobs {{ data: {list(range(12))} }}", name="c")
    )
    assert net.params["c"][0].data.ravel().tolist() == list(range(12))
    with pytest.raises(caffe.UserError, match=r"hold \[1\] values, but it needs \[12\]"):
        net_of(tmp_path, INPUT + layer("Convolution", f"{fields} blobs {{ data: 1 }}"))


@pytest.mark.parametrize(
    "field", ["margin_param { m2: 0.5 }", "sample_rate: 0.1", "bn_param { frozen: true }"]
)
def test_a_field_on_a_layer_that_would_ignore_it_is_refused(tmp_path, field):
    with pytest.raises(caffe.UserError, match=f"InnerProduct does not use {field.split()[0].rstrip(':')}"):
        net_of(tmp_path, INPUT + layer("InnerProduct", f"{field} inner_product_param {{ num_output: 3 }}"))


def test_a_crop_on_more_axes_than_one_kernel_walks(tmp_path):
    shapes = " ".join(f"shape {{ dim: {[size] * 10} }}" for size in (3, 2))
    inputs = layer("Input", f"input_param {{ {shapes} }}", "", "x like")
    crop = layer("Crop", "crop_param { axis: 0 offset: 1 }", "x like")
    net = net_of(tmp_path, "force_backward: true\n" + inputs + crop)
    x = np.arange(3**10, dtype=np.float32).reshape([3] * 10)
    window = (slice(1, None),) * 10
    net.blobs["x"].data[...] = x
    np.testing.assert_array_equal(net.forward()["y"], x[window])
    net.blobs["y"].diff[...] = x[window]
    net.backward()
    np.testing.assert_array_equal(net.blobs["x"].diff, np.pad(x[window], (1, 0)))


def test_stepping_needs_no_max_iter(tmp_path, capsys):
    solver = caffe.get_solver(str(write_job(tmp_path, write_images(tmp_path / "images"), max_iter=None)))
    solver.step(2)
    assert solver.iter == 2
    assert "max_iter" not in capsys.readouterr().err
