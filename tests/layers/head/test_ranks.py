"""Classifiers and gathered layers give the same result on any number of ranks."""

from functools import cache

import numpy as np
import pytest

from caffepy import comm
from caffepy.errors import UserError
from tests.support import cuda
from tests.support.classifiers import (
    BATCH,
    CLASSES,
    fused,
    open_solver,
    plain,
    product,
    solver_for,
    train,
    whole_weights,
)
from tests.support.layers import assert_close, layer
from tests.support.mpi import run_ranks

SHARDED = "need_model_parallel: true"
ARCFACE = "margin_param { scale: 8 m2: 0.5 }"
NO_BIAS = "bias_term: false"
GATHER = layer("Gather", "", "feature label", "all_features all_labels")
GATHERED = "all_features all_labels"
BETWEEN = (
    layer("BatchNorm", "", "all_features", "all_features")
    + layer("Dropout", "", "all_features", "all_features")
    + layer("InnerProduct", product(6), "all_features", "mixed")
)

TRAININGS = {
    "replicated": (fused(), ""),
    "sharded": (fused(SHARDED), ""),
    "ignored label": (fused(f"{SHARDED} loss_param {{ ignore_label: 7 }} loss_weight: [0.5, 0]"), ""),
    "unnormalised": (fused(f"{SHARDED} loss_param {{ normalization: NONE }}"), "base_lr: 0.005"),
    "margin": (fused(f"{SHARDED} {ARCFACE}", NO_BIAS), ""),
    "clipped and accumulated": (fused(SHARDED), "clip_gradients: 0.3 iter_size: 2"),
    "sampled": (fused(f"{SHARDED} sample_rate: 0.2"), ""),
    "sampled margin": (fused(f"{SHARDED} {ARCFACE} sample_rate: 0.3", NO_BIAS), 'type: "Adam" base_lr: 0.01'),
    "sampled and replicated": (fused("sample_rate: 0.2"), ""),
    "sampled and accumulated": (fused(f"{SHARDED} sample_rate: 0.2"), "iter_size: 2"),
    "CenterLoss": (
        layer("CenterLoss", f"center_loss_param {{ num_output: {CLASSES} }}", "feature label"),
        "",
    ),
    "SyncBN": (layer("SyncBN", "bn_param { slope_filler { value: 1 } }", "feature", "feature") + plain(), ""),
    "synchronised BatchNorm": (
        layer("BatchNorm", "batch_norm_param { sync: true }", "feature", "feature") + plain(),
        "",
    ),
    "after Gather": (GATHER + fused(SHARDED, bottoms=GATHERED), ""),
    "replicated after Gather": (GATHER + fused("sample_rate: 0.2", bottoms=GATHERED), ""),
    "layers after Gather": (
        GATHER + BETWEEN + fused(f"{SHARDED} sample_rate: 0.2", bottoms="mixed all_labels"),
        "",
    ),
    "between Gather and Scatter": (
        GATHER
        + BETWEEN
        + layer("Scatter", "", "mixed all_labels", "own own_labels")
        + fused(bottoms="own own_labels"),
        "",
    ),
}


def results_of_tests():
    """The test net's outputs, for batches that leave some ranks without one."""
    source = f"""dummy_data_param {{ shape {{ dim: 4 dim: 6 }} shape {{ dim: 4 }}
        data_filler {{ type: "gaussian" }} data_filler {{ type: "uniform" max: {CLASSES} }} }}"""
    head = GATHER + fused(f"{SHARDED} sample_rate: 0.2", bottoms=GATHERED)
    test_net = layer("DummyData", source, "", "feature label") + head
    return (
        open_solver(solver_for(head, f"test_iter: 5 test_net_param {{ {test_net} }}"))
        .testers[0]
        .run()
        .outputs
    )


def all_results():
    results = {name: train(*training) for name, training in TRAININGS.items()}
    results["fewer classes than ranks"] = train(fused(SHARDED, classes=2), classes=2)
    curricular = f"{SHARDED} margin_param {{ kind: CURRICULAR scale: 8 sub_centers: 2 }}"
    results["the same, with sub-centres"] = train(fused(curricular, NO_BIAS, classes=2), classes=2, steps=5)
    results["the same, sampled"] = train(fused(f"{SHARDED} sample_rate: 0.5", classes=3), classes=3, steps=5)
    results["many classes, sampled"] = train(
        fused(f"{SHARDED} sample_rate: 0.37", classes=203), classes=203, steps=5
    )
    return results | {"testing": results_of_tests()}


@cache
def results_on(ranks):
    return all_results() if ranks == 1 else run_ranks(ranks, all_results)[0]


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize(
    "name",
    [
        *TRAININGS,
        "fewer classes than ranks",
        "the same, with sub-centres",
        "the same, sampled",
        "many classes, sampled",
        "testing",
    ],
)
def test_the_rank_count_changes_nothing(name, ranks):
    assert_close(results_on(ranks)[name], results_on(1)[name], 1e-9)


def on_gpus(names):
    return {name: train(*TRAININGS[name], device="gpu") for name in names}


def test_emulated_gpus_train_a_sharded_head_as_the_cpu_does():
    names = ["sampled margin", "clipped and accumulated", "layers after Gather"]
    results = run_ranks(2, on_gpus, names, env=cuda.environment(reverse=True))[0]
    for name in names:
        assert_close(results[name], results_on(1)[name], 1e-9)


def resumable(prefix, snapshot=None):
    fields = f'snapshot: 10 snapshot_prefix: "{prefix}"'
    solver = open_solver(solver_for(TRAININGS["sampled"][0], fields), snapshot)
    first = solver.iteration
    solver.solve()
    weights, rows = whole_weights(solver), solver.training.graph.layers[-1].parameters[0].data.shape[0]
    solver.close()
    return first, rows, weights


def test_a_snapshot_from_four_ranks_resumes_on_three(tmp_path):
    unbroken = run_ranks(4, resumable, tmp_path / "four")
    resumed = run_ranks(3, resumable, tmp_path / "three", f"{tmp_path}/four_iter_10.solverstate")
    assert [result[:2] for result in unbroken] == [(0, 13), (0, 13), (0, 13), (0, 14)]
    assert [result[:2] for result in resumed] == [(10, 17), (10, 18), (10, 18)]
    assert_close(resumed[0][2], unbroken[0][2], 1e-9)


def mistakes():
    solver = open_solver(solver_for(fused(SHARDED), classes=4 * CLASSES))
    with pytest.raises(UserError) as bad_label:
        solver.step(5)
    own = BATCH // comm.world().size
    source = layer(
        "Input",
        f"input_param {{ shape {{ dim: {own} dim: 6 }} shape {{ dim: {own} }} }}",
        "",
        "feature label",
    )
    with pytest.raises(UserError) as plain_test_net:
        open_solver(solver_for(fused(SHARDED), f"test_iter: 1 test_net_param {{ {source} {plain()} }}"))
    return str(bad_label.value), str(plain_test_net.value)


def test_mistakes_with_a_sharded_head_are_named_on_every_rank():
    for bad_label, plain_test_net in run_ranks(2, mistakes):
        assert "outside the range 0 to 52" in bad_label
        assert "layer 'fc'" in plain_test_net and "need_model_parallel" in plain_test_net


def test_the_trainings_differ_from_each_other():
    weights = [results_on(1)[name]["fc/0"] for name in ("sharded", "sampled", "ignored label", "margin")]
    assert all(np.abs(weights[0] - other).max() > 1e-3 for other in weights[1:])
