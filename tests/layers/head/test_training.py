"""The fused classifier in a solver, on one rank."""

import numpy as np
import pytest

from caffepy.devices.cpu.device import CpuTarget
from caffepy.errors import UserError
from caffepy.graph.passes import fuse_classifier
from caffepy.program import Job, Precision
from caffepy.program.ops import Gemm
from caffepy.program.planner import plan_memory
from caffepy.solver.training import Training
from tests.support.classifiers import (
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

SOLVERS = [
    "",
    'type: "Nesterov" regularization_type: "L1"',
    'type: "AdaGrad" momentum: 0',
    'type: "RMSProp" momentum: 0 rms_decay: 0.9 base_lr: 0.01',
    'type: "AdaDelta" base_lr: 1',
    'type: "Adam"',
    'type: "AdamW"',
    'type: "TorchSGD"',
    "iter_size: 3",
    "clip_gradients: 0.3",
    'clip_gradients: 0.1 clip_exclude: "f?"',
]


@pytest.mark.parametrize("fields", SOLVERS)
def test_every_solver_moves_fused_and_plain_weights_alike(fields):
    assert_close(train(fused(), fields), train(plain(), fields), 1e-9)


@pytest.mark.parametrize("mode", ["FULL", "VALID", "BATCH_SIZE", "NONE"])
def test_ignored_labels_and_normalization_are_as_in_the_plain_loss(mode):
    loss = f"loss_param {{ ignore_label: 1 normalization: {mode} }} softmax_param {{ temprature: 2 }}"
    expected = train(plain(f"{loss} loss_weight: 0.5", "accuracy_param { ignore_label: 1 }", 3), classes=3)
    assert 0 < expected["accuracy"] < 1
    assert_close(
        train(fused(f"{loss} loss_weight: [0.5, 0] sub_batch_size: 5", classes=3), classes=3), expected, 1e-9
    )


@pytest.mark.parametrize("head_first", [False, True])
def test_weights_shared_with_another_layer_get_both_gradients(head_first):
    sharing = 'param { name: "w" }'
    other = layer("InnerProduct", product(CLASSES) + sharing, "feature", "z", "other")
    other += layer("SoftmaxWithLoss", "", "z label", "other_loss", "other_loss")
    heads = fused(sharing), plain().replace("inner_product_param", f"{sharing} inner_product_param")
    assert_close(*(train(head + other if head_first else other + head) for head in heads), 1e-9)


@pytest.mark.parametrize("fields", ["", "clip_gradients: 1e9"])
def test_sampling_updates_one_class_of_each_block_and_the_labels(fields):
    param = solver_for(fused("sample_rate: 0.1", classes=1003), fields, classes=1003)
    param.net_param.mem_param.exclude_blob.append("label")
    solver, draws = open_solver(param), []
    for _ in range(3):
        before = whole_weights(solver)
        solver.stepper.advance()
        labels = solver.training.net.read("label").astype(int)
        after = whole_weights(solver)
        moved = np.flatnonzero((after["fc/0"] != before["fc/0"]).any(axis=1))
        assert np.array_equal(moved, np.flatnonzero(after["fc/1"] != before["fc/1"]))
        assert set(labels) <= set(moved) and set(moved // 10) == set(range(101))
        draws.append(frozenset(moved) - set(labels))
        assert len({each // 10 for each in draws[-1]}) == len(draws[-1])
    assert len(draws[0] & draws[1]) < 25


@pytest.mark.parametrize("rate", [0.3, 0.45, 0.9])
def test_every_class_is_drawn_at_the_rate(rate):
    """Every label is 0."""
    classes, steps = 60, 300
    solver = open_solver(solver_for(fused(f"sample_rate: {rate}", classes=classes), classes=1))
    biases = [whole_weights(solver)["fc/1"]]
    for _ in range(steps):
        solver.stepper.advance()
        biases.append(whole_weights(solver)["fc/1"])
    drawn = np.diff(biases, axis=0)[:, 1:] != 0
    assert np.abs(drawn.sum(axis=1) - rate * (classes - 1)).max() < 2
    assert abs(drawn.mean() - rate) < 0.003
    assert np.abs(drawn.mean(axis=0) - rate).max() < 4 * np.sqrt(rate * (1 - rate) / steps)


def test_a_sampled_loss_is_the_softmax_over_the_updated_classes():
    param = solver_for(fused("sample_rate: 0.25"))
    param.net_param.mem_param.exclude_blob.extend(["feature", "label"])
    solver = open_solver(param)
    before = whole_weights(solver)
    solver.stepper.advance()
    blobs = {name: solver.training.net.read(name) for name in ("feature", "label", "loss")}
    moved = whole_weights(solver)["fc/1"] != before["fc/1"]
    odds = np.exp(blobs["feature"] @ before["fc/0"].T + before["fc/1"])
    truth = odds[np.arange(len(odds)), blobs["label"].astype(int)]
    assert blobs["loss"] == pytest.approx(np.mean(np.log(odds[:, moved].sum(axis=1) / truth)), rel=1e-12)


def traced(layers, batch, ranks=1):
    param = solver_for(layers, "precision: FP32", batch=batch)
    return Training(param, Job(CpuTarget(Precision.FP32), ranks=ranks, dry=True)).step.passes[0].program


def large(classes, fields=""):
    return layer("InnerProductSoftmaxWithLoss", product(classes) + fields, "feature label", "loss")


def test_memory_does_not_grow_with_batch_times_classes():
    arenas = [plan_memory(traced(large(200_000), batch)).nbytes for batch in (512, 4096)]
    assert max(arenas) < 80 << 20


def test_the_program_of_a_hundred_million_classes_stays_short():
    assert len(traced(large(100_000_000, "need_model_parallel: true"), 64, ranks=8).ops) < 3000


def test_a_head_that_is_not_clipped_stores_no_gradient():
    def stored(fields):
        param = solver_for(
            large(1000, "need_model_parallel: true").replace("InnerProductSoftmaxWithLoss", "head", 1), fields
        )
        step = Training(param, Job(CpuTarget(Precision.FP32), ranks=2, dry=True)).step
        return {parameter.name for parameter in step.layout.gradients}

    assert stored('clip_gradients: 5 clip_exclude: "head"') == {"embed/0", "embed/1"}
    assert "head/0" in stored("clip_gradients: 5")
    with pytest.raises(UserError, match=r"'haed' matches no layer with weights\. Did you mean 'head'"):
        stored('clip_gradients: 5 clip_exclude: "haed"')


@pytest.mark.parametrize("fields", ["", "snapshot_diff: true"], ids=["early", "stored"])
def test_an_excluded_layer_is_neither_scaled_nor_counted(fields):
    first = whole_weights(open_solver(solver_for(fused())))
    free, clipped = (
        train(fused(), f"{fields} {clipping} base_lr: 1 weight_decay: 0", steps=1)
        for clipping in ("", 'clip_gradients: 0.125 clip_exclude: "fc"')
    )
    assert_close(clipped, {name: free[name] for name in ("fc/0", "fc/1")}, 1e-12)
    step = np.concatenate([(clipped[name] - first[name]).ravel() for name in ("embed/0", "embed/1")])
    assert np.linalg.norm(step) == pytest.approx(0.125)


def test_unified_memory_covers_weights_and_history():
    training = open_solver(solver_for(fused("use_unify_mem: true"))).training
    history = training.step.updater.history
    managed = {p.name: (p.data.buffer.managed, history[p][0].buffer.managed) for p in history}
    assert managed["fc/0"] == (True, True) and managed["embed/0"] == (False, False)


def margin(fields, classes=CLASSES):
    return fused(f"margin_param {{ {fields} }}", "bias_term: false", classes=classes)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (fused("sample_rate: 0"), "sample_rate is above 0 and at most 1, not 0"),
        (fused("sample_rate: nan"), "sample_rate is above 0"),
        (fused("margin_param { m2: 0.5 }"), "set bias_term: false"),
        (fused("margin_param { scale: 0 }", "bias_term: false"), "scale and m1 above 0"),
        (margin("kind: ADAFACE m3: 0.2"), "kind ADAFACE has no use for m3; remove it"),
        (margin("kind: MAGFACE straight_through: true"), "no use for straight_through"),
        (margin("m2: nan"), "m2 must be a finite number"),
        (margin("quality_gain: 0.3"), "kind COMBINED has no use for quality_gain"),
        (margin("kind: CURRICULAR m2: 28"), "m2 must be from 0 to 1.5708, not 28"),
        (margin("kind: ADAFACE running_rate: nan"), "running_rate must be from 0 to 1"),
        (margin("kind: MAGFACE length_weight: inf"), "length_weight must be a finite number of 0 or more"),
        (margin("kind: MAGFACE min_length: 200"), "max_length above that"),
        (margin("interclass_threshold: 40"), "interclass_threshold must be from 0 to 1"),
        (margin("sub_centers: 0"), "sub_centers must be from 1 to 256, not 0"),
        (margin("sub_centers: 3", classes=2**30), "sub_centers must be from 1 to 1, not 3"),
        (margin("sub_centers: 3", classes=20), "outside the range 0 to 19"),
        (fused("", "transpose: true"), "remove `transpose`"),
        (fused(classes=2**31), "from 1 to 2,147,483,647"),
        (fused(bottoms="feature x"), "needs 12 labels"),
        (fused(classes=5), r"label \d+ of position \d+ of the batch is outside the range 0 to 4"),
        (
            layer("InnerProduct", product(5) + "need_model_parallel: true", "x", name="fc"),
            "cannot be sharded",
        ),
    ],
)
def test_mistakes_are_named(layers, message):
    with pytest.raises(UserError, match=f"layer 'fc': .*{message}"):
        train(layers, steps=1)


class TestFusingPlainLayers:
    CLASSES = fuse_classifier.FEWEST_CLASSES

    def test_the_result_is_the_same_and_the_log_says_so(self, capsys):
        layers = plain(classes=self.CLASSES)
        unfused = train('disable_pass: "fuse_classifier"' + layers, steps=3)
        assert "Fused" not in capsys.readouterr().err
        assert_close(train(layers, steps=3), unfused, 1e-9)
        assert "Fused fc + SoftmaxWithLoss + Accuracy into one tiled classifier" in capsys.readouterr().err

    def test_it_multiplies_no_more_than_the_plain_layers(self):
        def multiplications(layers):
            return sum(op.c.size * op.a.shape[1] for op in traced(layers, 512).ops if isinstance(op, Gemm))

        layers = plain(classes=200_000)
        assert multiplications(layers) == multiplications('disable_pass: "fuse_classifier"' + layers)
        assert multiplications(large(200_000)) > multiplications(layers)

    def test_kept_mb_bounds_the_logits(self):
        layers = plain(classes=200_000)
        bounded = layers.replace(
            "inner_product_param", "class_tile_param { kept_mb: 16 } inner_product_param"
        )
        assert plan_memory(traced(bounded, 512)).nbytes < 32 << 20 < plan_memory(traced(layers, 512)).nbytes

    @pytest.mark.parametrize(
        "layers",
        [
            plain(classes=CLASSES - 1),
            plain("", "accuracy_param { top_k: 5 }", CLASSES),
            plain("", "accuracy_param { ignore_label: 1 }", CLASSES),
            plain('top: "probabilities"', "", CLASSES),
            plain(classes=CLASSES) + layer("ReLU", "", "fc"),
            plain(classes=CLASSES) + 'mem_param { exclude_blob: "fc" }',
        ],
    )
    def test_layers_that_it_cannot_replace_are_left(self, layers):
        assert "softmax_loss_forward" in {op.name for op in traced(layers, 12).ops}
