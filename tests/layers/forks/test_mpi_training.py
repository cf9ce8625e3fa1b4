"""The MPI face fork's layers in training: on several ranks, with iter_size, and from the fork's files."""

import numpy as np
import pytest

from caffepy import comm
from caffepy.devices.cpu.device import CpuTarget
from caffepy.errors import UserError
from caffepy.io import array_to_blobproto
from caffepy.schema import pb
from caffepy.solver.snapshots.reader import open_snapshot
from tests.support import cuda
from tests.support.classifiers import CLASSES, fused, open_solver, product, solver_for, train, whole_weights
from tests.support.layers import assert_close, layer
from tests.support.mpi import run_ranks
from tests.weights.test_formats import field

SHARDED = "need_model_parallel: true class_tile_param { classes: 8 kept_mb: 0.001 }"
CENTRES = f'num_output: {CLASSES} center_filler {{ type: "gaussian" std: 0.3 }}'
SNPC = f"snpc_loss_param {{ {CENTRES} }}"
# On three ranks, groups of three rows straddle the ranks.
DISTANCE = f"distance_loss_param {{ {CENTRES} num_class_per_batch: 2 num_gpu: 2 num_img_per_class: 3 }}"
TRIPLETS = (
    "online_triplet_loss_param { anchors_per_batch: 1 num_gpus: 3 images_per_anchor: 3 coefficient: 2 }"
)
FIXED = np.random.default_rng(0).normal(0, 0.3, (CLASSES, 6)).astype("<f4")


def write_centres(folder):
    for index, centre in enumerate(FIXED):
        centre.tofile(folder / f"{index}.bin")
    (folder / "centres.txt").write_text("".join(f"{folder}/{index}.bin\n" for index in range(CLASSES)))


def lvq(folder):
    return f'lvq_loss_param {{ num_output: {CLASSES} center_source: "{folder}/centres.txt" alpha: -0.5 }}'


def trainings(folder):
    """Those whose names start with the same word compute the same."""
    gather = layer("Gather", "", "feature label", "all_features all_labels")
    nets = {}
    for kind, fields in [("SnpcLoss", SNPC), ("DistanceLoss", DISTANCE), ("LvqLoss", lvq(folder))]:
        nets[kind] = layer(kind, fields, "feature label", "loss accuracy", "fc")
        nets[f"{kind} sharded"] = layer(kind, f"{fields} {SHARDED}", "feature label", "loss accuracy", "fc")
        gathered = layer(kind, f"{fields} {SHARDED}", "all_features all_labels", "loss accuracy", "fc")
        nets[f"{kind} gathered"] = gather + gathered
    nets["triplets"] = layer("OnlineTripletLoss", TRIPLETS, "feature label", "loss")
    nets["triplets gathered"] = gather + layer(
        "OnlineTripletLoss", TRIPLETS, "all_features all_labels", "loss"
    )
    nets["regression"] = (
        layer("InnerProduct", product(5), "feature", "guess", "guess")
        + layer("TanH", "", "guess", "bent")
        + layer("WeightenEltwise", "", "guess bent", "sum")
        + layer("SmoothL1Loss", "", "sum x", "loss")
        + layer("Silence", "", "label", "")
    )
    return nets


def scores_in_a_test_net(fields):
    """Each rank tests whole batches of its own, of other classes than the other ranks'."""
    loss = layer("DistanceLoss", f"{DISTANCE} {fields}", "feature label", "loss", "fc")
    solver = open_solver(solver_for(loss, "test_iter: 4 test_interval: 9", batch=6 * comm.world().size))
    scores = solver._run_test(0, solver.testers[0])
    solver.close()
    return {name: np.array(score) for name, score in scores.items()}


def train_all(folder, ending="", **options):
    chosen = {name: layers for name, layers in trainings(folder).items() if name.endswith(ending)}
    return {name: train(layers, steps=6, **options) for name, layers in chosen.items()}


def on_each_rank(folder):
    scores = [scores_in_a_test_net(fields) for fields in ("", SHARDED)]
    return {"trained": train_all(folder), "scores": scores, "resumed": coast(folder / "fork.solverstate")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fork")
    write_centres(folder)
    as_the_fork_saves(folder)
    return folder


@pytest.fixture(scope="module")
def alone(folder):
    return train_all(folder)


@pytest.fixture(scope="module")
def together(folder):
    return run_ranks(3, on_each_rank, folder)[-1]


def test_three_ranks_train_as_one_does(folder, alone, together):
    untrained = train(trainings(folder)["triplets"], "base_lr: 0", steps=1)["embed/0"]
    for name, results in together["trained"].items():
        assert_close(results, alone[name.split()[0]], 1e-9)
        assert results["loss"] > 0 and np.abs(results["embed/0"] - untrained).max() > 0.01


def test_sharded_centres_score_a_test_net_as_whole_ones_do(together):
    assert_close(*together["scores"], 1e-9)


def on_gpus(folder):
    return train_all(folder, "sharded", device="gpu")


@pytest.mark.slow
def test_emulated_gpus_train_as_the_cpu_does(folder, alone):
    for name, results in run_ranks(2, on_gpus, folder, env=cuda.environment(reverse=True))[0].items():
        assert_close(results, alone[name], 1e-9)


def test_padded_tiles_change_nothing(folder, alone, monkeypatch):
    monkeypatch.setattr(CpuTarget, "product_multiple", 7)
    for name, results in train_all(folder, "sharded").items():
        assert_close(results, alone[name], 1e-9)


def test_centres_from_files_neither_learn_nor_decay(alone):
    np.testing.assert_array_equal(alone["LvqLoss"]["fc/0"], FIXED)


def constant(top, values):
    shape = f"shape {{ dim: {list(values.shape)} }}"
    fields = (
        f"parameter_param {{ {shape} }} param {{ lr_mult: 0 }} blobs {{ data: {values.ravel().tolist()} }}"
    )
    return layer("Parameter", fields, "", top, top)


@pytest.mark.parametrize("name", [name for name in trainings("") if " " not in name])
def test_two_passes_over_a_batch_make_the_update_of_one(name, folder):
    def after_two_steps(iter_size):
        param = solver_for(batch + trainings(folder)[name], f"iter_size: {iter_size}")
        layers = list(param.net_param.layer)
        param.net_param.ClearField("layer")
        param.net_param.layer.extend([*layers[2:4], layers[1], *layers[4:]])  # constants in place of the data
        solver = open_solver(param)
        solver.step(2)
        return whole_weights(solver)

    batch = constant("x", np.random.default_rng(1).normal(size=(12, 5))) + constant(
        "label", np.arange(12) // 3
    )
    assert_close(after_two_steps(2), after_two_steps(1), 1e-9)


def as_the_fork_saves(folder, classes=CLASSES):
    """Rank 0's snapshot of four, with whole weights in dist_blobs. Gives its weights and history."""
    random, shapes = np.random.default_rng(2), [(6, 5), (6,), (classes, 6), (classes,)]
    weights = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    history = [each[: classes // 4] + 1 if len(each) == classes else each + 1 for each in weights]
    blobs = list(map(array_to_blobproto, weights))
    sharded = b"".join(field(2001, blob.SerializeToString()) for blob in blobs[2:])
    plain = pb.NetParameter(layer=[pb.LayerParameter(name="embed", blobs=blobs[:2])])
    (folder / "fork.caffemodel").write_bytes(
        plain.SerializeToString() + field(100, field(1, b"fc") + sharded)
    )
    state = pb.SolverState(iter=7, learned_net="fork.caffemodel", history=map(array_to_blobproto, history))
    (folder / "fork.solverstate").write_bytes(state.SerializeToString())
    return weights, history


def coast(path):
    """At a tiny rate and a momentum of 1, a step subtracts the history. Earlier history must not show."""
    fields = "momentum: 1 lr_policy: 'step' stepsize: 5 gamma: 1e-12"
    solver = open_solver(solver_for(fused("need_model_parallel: true"), fields))
    solver.step(2)
    solver.restore(open_snapshot(path, comm.world()))
    solver.step(1)
    return whole_weights(solver)


def test_the_forks_sharded_state_resumes_with_zeros_for_the_other_ranks_rows(folder, together, capsys):
    weights, history = as_the_fork_saves(folder)
    for blob, step in zip(weights, history, strict=True):
        blob[: len(step)] -= step
    expected = dict(zip(["embed/0", "embed/1", "fc/0", "fc/1"], weights, strict=True))
    assert_close(coast(folder / "fork.solverstate"), expected, 1e-6)
    assert "history for only the first 13 of the 53 rows of fc/0" in capsys.readouterr().err
    assert_close(together["resumed"], expected, 1e-6)


def test_a_state_of_fewer_classes_is_still_refused(tmp_path):
    as_the_fork_saves(tmp_path, classes=40)
    with pytest.raises(UserError, match=r"has shape \(10, 6\) for fc/0"):
        coast(tmp_path / "fork.solverstate")
