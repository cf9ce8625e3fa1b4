"""A step that goes wrong ends the run, says where, and is never saved."""

import numpy as np
import pytest

from caffepy.schema import pb
from tests.support import cli
from tests.support.mpi import run_ranks
from tests.support.training import BODY, DATA, saved_iterations, saved_weights, write_images, write_job

IN_ORDER = DATA.replace("shuffle: true", "")


def refusal(solver, *flags):
    return cli.refused("train", "--cpu", "--solver", solver, *flags)


def refusals(*solvers):
    return [refusal(solver) for solver in solvers]


def float_images(path, odd_value, odd_label=0):
    """Record 44 is the odd one. It comes in iteration 5 at a batch of 8, or on rank 1 of two with 4 each."""
    records = {
        index: pb.Datum(
            channels=3,
            height=10,
            width=10,
            float_data=[odd_value if index == 44 else 150.0] * 300,
            label=odd_label if index == 44 else 1,
        ).SerializeToString()
        for index in range(60)
    }
    return write_images(path, 60, records=records)


def amplified(factor):
    return BODY.replace(
        'layer { name: "pool"',
        f"""layer {{ name: "gain" type: "Eltwise" bottom: "conv" bottom: "conv" top: "loud"
                 eltwise_param {{ coeff: [{factor}, {factor}] }} }}
            layer {{ name: "pool\"""",
    ).replace('"Pooling" bottom: "conv"', '"Pooling" bottom: "loud"')


def overflowing_job(folder, batch, snapshot=1):
    folder.mkdir(exist_ok=True)
    images = float_images(folder / "lmdb", 3e38)
    return write_job(folder, images, batch, amplified(1000), IN_ORDER, base_lr=1e-12, snapshot=snapshot)


def test_an_overflow_is_traced_to_its_layer_and_not_saved(tmp_path):
    message = refusal(overflowing_job(tmp_path, 8))
    assert "at iteration 5" in message and "first NaN or infinity is in the output of layer 'gain'" in message
    assert saved_iterations(tmp_path) == [1, 2, 3, 4, 5]
    assert np.isfinite(saved_weights(tmp_path / "run_iter_5.caffemodel")).all()


def test_a_failure_is_found_without_a_display_or_snapshot_and_in_any_pass(tmp_path):
    images = float_images(tmp_path / "lmdb", 3e38)
    solver = write_job(
        tmp_path, images, 4, amplified(1000), IN_ORDER, base_lr=1e-12, iter_size=2, max_iter=10**9
    )
    message = refusal(solver)
    assert "at iteration 5" in message and "layer 'gain'" in message


def test_a_gradient_that_overflows_is_traced_too(images, tmp_path):
    body = amplified(1e30).replace('top: "loss"', 'top: "loss" loss_weight: 1e30')
    body = body.replace('type: "msra"', 'type: "gaussian" std: 1e-30')
    assert "the backward pass of layer 'gain'" in refusal(
        write_job(tmp_path, images, body=body, base_lr=1e-35)
    )


def test_weights_that_are_not_finite_are_blamed(images, tmp_path):
    cli.run("train", "--cpu", "--solver", write_job(tmp_path, images, max_iter=1))
    net = pb.NetParameter.FromString((tmp_path / "run_iter_1.caffemodel").read_bytes())
    next(layer for layer in net.layer if layer.name == "fc").blobs[0].data[3] = np.nan
    (tmp_path / "bad.caffemodel").write_bytes(net.SerializeToString())
    message = refusal(tmp_path / "solver.prototxt", "--weights", tmp_path / "bad.caffemodel")
    assert "the weights of layer 'fc'" in message


def test_ranks_agree_on_a_failure_that_only_one_met(tmp_path):
    overflow = overflowing_job(tmp_path / "overflow", 4)
    images = float_images(tmp_path / "lmdb", 150.0, odd_label=9)
    bad_label = write_job(tmp_path, images, 4, data=IN_ORDER, max_iter=10**9)
    first, second = run_ranks(2, refusals, overflow, bad_label)
    assert first == second
    assert "at iteration 5" in first[0] and "output of layer 'gain'" in first[0]
    assert saved_iterations(overflow.parent) == [1, 2, 3, 4, 5]
    assert "at iteration 5 on rank 1" in first[1] and "label 9" in first[1] and "NaN" not in first[1]


@pytest.mark.parametrize("end", [6, 7])
def test_a_failure_in_the_last_steps_is_not_missed(end, tmp_path):
    images = float_images(tmp_path / "lmdb", 150.0, odd_label=9)
    solver = write_job(tmp_path, images, data=IN_ORDER, max_iter=end, snapshot_after_train="false")
    assert "at iteration 5" in refusal(solver)
