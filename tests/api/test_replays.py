"""pycaffe keeps only the blobs that a script has touched. Any other must still read as its pass left it."""

import gc
import random
import threading
import weakref

import numpy as np
import pytest

import caffepy as caffe
from caffepy.program.ops import Stage
from tests.api.test_pycaffe import FC, HERE, INPUT, net_of
from tests.support.layers import layer
from tests.support.mpi import run_ranks
from tests.support.random_graphs import random_net
from tests.support.training import write_images, write_job

CONV = 'convolution_param { num_output: 3 kernel_size: 1 weight_filler { type: "xavier" } }'
BLOCK = (
    INPUT
    + layer("Convolution", CONV, "x", "conv", "conv")
    + layer("BatchNorm", "", "conv", "normalised", "norm")
    + layer("Scale", "scale_param { bias_term: true }", "normalised", "scaled", "scale")
    + layer("ReLU", "", "scaled", "y", "relu")
)


def solver_of(folder, net, fields=""):
    (folder / "solver.prototxt").write_text(
        f'net_param {{ {net} }} base_lr: 0.003 lr_policy: "fixed" momentum: 0.9 random_seed: 1 {fields}'
    )
    return caffe.get_solver(folder / "solver.prototxt")


def kernels_of(net):
    return [op.name for op in net._net.compiled().program.ops]


def draw_action(rng, net):
    first, last = sorted(rng.choices(net._layer_names, k=2), key=net._layer_names.index)
    blob, learner = rng.choice(list(net.blobs)), rng.choice(list(net.params))

    def shrink(array):
        array *= 0.5

    return rng.choice(
        [
            lambda solver: solver.step(1),
            lambda solver: solver.step(2),
            lambda solver: solver.net.forward(),
            lambda solver: solver.net.backward(),
            lambda solver: solver.net.forward(end=last),
            lambda solver: solver.net.forward(start=first, end=last),
            lambda solver: solver.net.backward(end=first),
            lambda solver: solver.net.clear_param_diffs(),
            lambda solver: solver.apply_update(),
            lambda solver: shrink(solver.net.params[learner][0].data),
            lambda solver: blob != "label" and shrink(solver.net.blobs[blob].data),
        ]
    )


@pytest.mark.parametrize("seed", [0, 1, 2, 7, 33, 148])
def test_a_script_that_holds_nothing_sees_what_one_that_holds_everything_does(seed, tmp_path):
    rng, text = random.Random(seed), random_net(seed, depth=5)
    lazy, eager = (solver_of(tmp_path, text, "precision: FP64") for _ in range(2))
    eager.net.after_forward(lambda index: None)  # so that it runs layer by layer, as Caffe does
    held = {
        (name, part): getattr(blob, part)
        for name, blob in eager.net.blobs.items()
        for part in ("data", "diff")
    }
    for action in (lambda solver: solver.step(1), *(draw_action(rng, lazy.net) for _ in range(12))):
        action(lazy)
        action(eager)
        for name, part in rng.sample(sorted(held), rng.choice([0, 1, 1, 6])):
            wanted = held[name, part]
            got = getattr(lazy.net.blobs[name], part).copy()
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5 * abs(wanted).max(), err_msg=f"{name}.{part}")
    for name, blobs in lazy.net.params.items():
        for got, wanted in zip(blobs, eager.net.params[name], strict=True):
            np.testing.assert_allclose(got.data, wanted.data, 1e-4, 1e-6, err_msg=name)
            np.testing.assert_allclose(got.diff, wanted.diff, 1e-4, 1e-5, err_msg=name)


def read_on_the_first_rank(solver_file, holds):
    solver = caffe.get_solver(solver_file)
    blobs = [(blob, part) for blob in solver.net.blobs.values() for part in ("data", "diff")]
    held = [getattr(blob, part) for blob, part in blobs] if holds else []
    solver.step(2)
    seen = [getattr(blob, part).copy() for blob, part in blobs] if caffe.solver_rank() == 0 else held
    solver.step(1)
    return seen


def compare_on_the_first_rank(solver_file):
    for got, wanted in zip(
        *(read_on_the_first_rank(solver_file, holds) for holds in (False, True)), strict=False
    ):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-7)


def test_one_rank_can_look_into_a_net_with_a_sharded_head(tmp_path):
    head = 'need_model_parallel: true inner_product_param { num_output: 5 weight_filler { type: "xavier" } }'
    body = layer("Convolution", CONV, "data", "conv", "conv") + layer("TanH", "", "conv", "tanh", "tanh")
    body += layer("Dropout", "", "tanh", "y") + layer(
        "InnerProductSoftmaxWithLoss", head, "y label", "loss", "fc"
    )
    solver = write_job(tmp_path, write_images(tmp_path / "images"), body=body, precision="FP64")
    run_ranks(2, compare_on_the_first_rank, str(solver))


def test_a_blob_is_kept_while_it_is_read_and_then_let_go(tmp_path):
    net = net_of(tmp_path, BLOCK)
    folded = net._net.compiled()
    assert [blob.shape for blob in net.blobs.values()] == [(2, 3, 4, 4)] * 5
    for reads in range(2):
        assert net._net.compiled() is folded, reads
        net.forward()
        assert net.blobs["conv"].data.shape
    assert net._net.compiled() is not folded
    for _ in range(10):
        net.forward()
    assert net._net.compiled() is folded


def test_a_test_net_is_folded_and_follows_its_weights(tmp_path):
    net, x = net_of(tmp_path, BLOCK), np.random.default_rng(0).standard_normal((2, 3, 4, 4))
    assert kernels_of(net) == ["conv_forward"]
    weights = net.params["conv"][0].data[:, :, 0, 0]
    for variance in (4, 9):
        net.params["norm"][1].data[...], net.params["norm"][2].data[...] = variance, 1
        weights *= 2
        conv = np.einsum("oc,nchw->nohw", weights, x)
        np.testing.assert_allclose(net.forward(x=x)["y"], np.maximum(conv, 0) / variance**0.5, 1e-4, 1e-6)
    weights *= 0
    net.save(tmp_path / "zeros.caffemodel")
    np.testing.assert_allclose(net.blobs["conv"].data, conv, 1e-4, 1e-6)


def test_a_known_shape_needs_no_new_program(tmp_path):
    net, programs = net_of(tmp_path, BLOCK), []
    for size in (5, 7, 5):
        net.blobs["x"].reshape(1, 3, size, size)
        assert net.forward()["y"].shape == (1, 3, size, size)
        programs.append(net._net.compiled())
    assert programs[0] is programs[2] is not programs[1]


def test_a_blob_that_shrinks_keeps_its_first_values(tmp_path):
    net = net_of(tmp_path, INPUT + layer("Power", "power_param { scale: 2 }"))
    net.blobs["x"].data[0] = 3
    net.blobs["x"].reshape(1, 3, 4, 4)
    np.testing.assert_array_equal(net.forward()["y"], np.full((1, 3, 4, 4), 6))


def test_hooks_are_called_in_a_solvers_steps(tmp_path):
    solver, calls = solver_of(tmp_path, INPUT + FC + layer("Reduction", "loss_weight: 1", "y", "z")), []
    solver.net.before_forward(calls.append)
    solver.net.after_backward(lambda index: calls.append(solver.net.params["fc"][1].diff[0]))
    solver.step(2)
    assert calls == [0, 1, 2, 0, 2, 2] * 2


def test_a_step_is_the_commands_but_for_its_stored_diffs(tmp_path):
    solver = solver_of(tmp_path, BLOCK + layer("Reduction", "loss_weight: 1", "y", "z"))
    solver.step(1)
    assert solver.net.blobs["z"].data.shape == ()
    (compiled,) = solver._loop.training.step.passes
    assert [node.layer.name for node in compiled.nodes][2] == "norm+scale+relu"
    assert compiled.executable and compiled.program.ops[-1].stage is Stage.UPDATE


def test_nets_in_two_threads_share_nothing(tmp_path):
    nets = [net_of(tmp_path, BLOCK.replace("dim: 4", "dim: 64")) for _ in range(2)]
    images = np.random.default_rng(0).standard_normal((2, 2, 3, 64, 64))
    alone, alike = [net.forward(x=x)["y"].copy() for net, x in zip(nets, images, strict=True)], []

    def serve(index):
        alike.extend(
            np.array_equal(nets[index].forward(x=images[index])["y"], alone[index]) for _ in range(50)
        )

    threads = [threading.Thread(target=serve, args=[index]) for index in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert alike == [True] * 100


def test_a_net_without_parameters_takes_any_weights(tmp_path):
    net_of(tmp_path, INPUT + FC).save(tmp_path / "fc.caffemodel")
    net = net_of(tmp_path, INPUT + layer("ReLU"))
    net.copy_from(tmp_path / "fc.caffemodel")
    assert net.forward()["y"].shape == (2, 3, 4, 4)


def late_and_held(folder, net, play):
    """The blob y after `play`, read for the first time, and as a script that held it has it."""
    late, held = (solver_of(folder, net) for _ in range(2))
    y = held.net.blobs["y"].data
    for solver in (late, held):
        solver.net.blobs["x"].data[...] = np.random.default_rng(0).standard_normal((2, 3, 4, 4))
        play(solver)
    return late.net.blobs["y"].data, y


def classifier(fields=""):
    product = f'inner_product_param {{ num_output: 3 weight_filler {{ type: "xavier" }} {fields} }}'
    net = INPUT + layer("Input", "input_param { shape { dim: 2 } }", "", "label", "labels")
    net += layer("InnerProduct", product, "x", "first", "first")
    net += layer("InnerProduct", product, "first", "y", "second")
    return net + layer("SoftmaxWithLoss", "", "y label", "loss", "loss")


def test_a_replay_that_rescales_weights_spoils_no_other(tmp_path):
    def play(solver):
        solver.step(1)
        assert solver.net.blobs["first"].diff.any()

    np.testing.assert_allclose(*late_and_held(tmp_path, classifier("normalize: true"), play), 1e-5)


def test_a_failed_step_took_nothing_off_the_weights(tmp_path):
    def play(solver):
        solver.net.blobs["label"].data[0] = 3
        with pytest.raises(caffe.UserError, match="label"):
            solver.step(1)

    np.testing.assert_allclose(*late_and_held(tmp_path, classifier(), play), 1e-5)


def python_layer(name, bottoms, tops):
    return layer("Python", f'python_param {{ module: "user_layers" layer: "{name}" }}', bottoms, tops, name)


def test_the_blobs_before_an_exception_can_be_read(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    net = net_of(
        tmp_path, INPUT + layer("Power", "power_param { shift: 2 }") + python_layer("Raises", "y", "z")
    )
    with pytest.raises(ZeroDivisionError):
        net.forward()
    np.testing.assert_array_equal(net.blobs["y"].data, 2)


def test_a_python_layer_may_leave_its_top_to_the_script_or_have_none(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    text = python_layer("Idle", "", "x") + layer("Power", "power_param { scale: 3 }")
    net = net_of(tmp_path, "force_backward: true " + text + python_layer("Pulls", "y", ""))
    net.blobs["x"].data[...] = [1, 2]
    net.forward()
    net.backward()
    assert net.blobs["x"].diff.tolist() == [9, 18]


def test_units_that_a_script_switches_off_pass_no_gradient(tmp_path):
    text = INPUT + layer("Power") + layer("ReLU", "", "y", "y", "relu") + layer("Power", "", "y", "z", "last")
    net, ones = net_of(tmp_path, "force_backward: true " + text), np.ones((2, 3, 4, 4))
    net.forward(x=ones)
    net.blobs["y"].data[0] = 0
    net.forward(start="last")
    np.testing.assert_array_equal(net.backward(z=ones)["x"].mean((1, 2, 3)), [0, 1])


def test_a_deleted_net_is_freed_at_once(tmp_path):
    gc.disable()
    try:
        net = net_of(tmp_path, BLOCK)
        net.forward()
        assert net.blobs["conv"].data.shape and net.params["conv"][0].data.any()
        memory = weakref.ref(net._net.runtime.memory)
        del net
        assert memory() is None
    finally:
        gc.enable()
