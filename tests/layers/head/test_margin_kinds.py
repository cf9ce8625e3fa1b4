"""Trainings with each kind of margin follow PyTorch, on one rank and on several."""

from functools import cache

import numpy as np
import pytest

from caffepy.program import Precision
from tests.layers.cases.head import NO_BIAS, RECOMPUTED, head
from tests.layers.head.test_against_torch import with_angles
from tests.support import cuda
from tests.support.classifiers import fused, open_solver, solver_for, train, whole_weights
from tests.support.layers import Harness, assert_close, cpu, layer
from tests.support.mpi import run_ranks

CLASSES, STEPS, IGNORED = 22, 5, 3
STRETCH = 40  # brings the features' lengths to both sides of AdaFace's and MagFace's upper bounds
RATE, MOMENTUM, DECAY = 2**-9, 0.875, 2**-7  # exact in a prototxt's floats
SOLVER = f"base_lr: {RATE} momentum: {MOMENTUM} weight_decay: {DECAY}"

# margin_param, and the class in torch_margins.py with its arguments.
MARGINS = {
    "straight through": ("m2: 0.5 straight_through: true", "StraightArcFace", {}),
    "AdaFace": ("kind: ADAFACE", "AdaFace", {}),
    "quick AdaFace": (
        "kind: ADAFACE m2: 0.5 running_rate: 0.75 quality_gain: 1",
        "AdaFace",
        {"m": 0.5, "rate": 0.75, "h": 1},
    ),
    "CVLface": ("kind: ADAFACE straight_through: true", "AdaFace", {"as_cvlface": True}),
    "CurricularFace": ("kind: CURRICULAR", "CurricularFace", {}),
    "quick CurricularFace": ("kind: CURRICULAR running_rate: 0.75", "CurricularFace", {"rate": 0.75}),
    "MagFace": ("kind: MAGFACE", "MagFace", {}),
    "CosFace": ("m3: 0.375", "CosFace", {}),
}
# The margin, sub_centers, interclass_threshold and sample_rate.
TRAININGS = [
    *((name, 1, 0, 1) for name in MARGINS if name != "CosFace"),
    ("CosFace", 3, 0, 1),
    ("CosFace", 1, 0.4, 1),
    ("quick AdaFace", 1, 0.4, 0.3),
    ("quick CurricularFace", 3, 0.4, 0.3),
    ("MagFace", 2, 0, 0.7),
]
FORMS = {
    "sharded": ("", "need_model_parallel: true"),
    "replicated": ("", ""),
    "gathered": (layer("Gather", "", "long label", "all_long all_labels"), "need_model_parallel: true"),
}


def layers_of(training, form="sharded"):
    (name, sub_centers, threshold, rate), (gather, sharding) = training, FORMS[form]
    margin = f"{MARGINS[name][0]} sub_centers: {sub_centers} interclass_threshold: {threshold}"
    fields = f"margin_param {{ {margin} }} sample_rate: {rate} loss_param {{ ignore_label: {IGNORED} }}"
    classifier = fused(
        f"{fields} {sharding}", NO_BIAS, "all_long all_labels" if gather else "long label", CLASSES
    )
    return layer("Power", f"power_param {{ scale: {STRETCH} }}", "feature", "long") + gather + classifier


def trained(training, form="sharded", device="cpu"):
    return train(layers_of(training, form), SOLVER, STEPS, device, classes=CLASSES)


def batches_of(training):
    """The first weights, and for each step the inputs, the labels and the classes that were visited."""
    param = solver_for(layers_of(training), SOLVER, classes=CLASSES)
    param.net_param.mem_param.exclude_blob.extend(["x", "label"])
    solver, batches = open_solver(param), []
    first = before = whole_weights(solver)
    for _ in range(STEPS):
        solver.stepper.advance()
        after = whole_weights(solver)
        visited = (after["fc/0"] != before["fc/0"]).reshape(CLASSES, -1).any(axis=1)
        batches.append((solver.training.net.read("x"), solver.training.net.read("label"), visited))
        before = after
    return first, batches


@cache
def in_torch(training):
    torch = pytest.importorskip("torch")
    from tests.layers.head import torch_margins

    name, sub_centers, threshold, rate = training
    margin = getattr(torch_margins, MARGINS[name][1])(**MARGINS[name][2])
    first, batches = batches_of(training)
    weights = {key: torch.tensor(first[key], requires_grad=True) for key in ("embed/0", "embed/1", "fc/0")}
    history = {key: torch.zeros_like(w) for key, w in weights.items()}
    for batch in batches:
        x, labels, visited = map(torch.tensor, batch)
        assert visited.all() or rate < 1
        counted, rows = labels.long() != IGNORED, visited.repeat_interleave(sub_centers)
        features = STRETCH * (x[counted] @ weights["embed/0"].T + weights["embed/1"])
        columns = (visited.cumsum(0) - 1)[labels.long()[counted]]
        loss, accuracy = torch_margins.loss_and_accuracy(
            margin, features, weights["fc/0"][rows], columns, sub_centers, threshold
        )
        for key, gradient in zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True):
            w, moved = weights[key].data, rows if key == "fc/0" else slice(None)
            history[key][moved] = (MOMENTUM * history[key] + RATE * (gradient + DECAY * w))[moved]
            w[moved] -= history[key][moved]
    running = {f"fc/{index}": value.view(1) for index, value in enumerate(margin.running, start=1)}
    results = weights | running | {"loss": loss, "accuracy": accuracy}
    return {key: value.detach().numpy() for key, value in results.items()}


def label(training):
    return "-".join(map(str, training))


@pytest.mark.parametrize("training", TRAININGS, ids=label)
def test_one_rank(training):
    assert_close(trained(training), in_torch(training), 1e-8)


def all_trained(runs, device="cpu"):
    return [trained(training, form, device) for training, form in runs]


def test_three_ranks():
    runs = [(training, "sharded") for training in TRAININGS]
    runs += [(training, form) for training in TRAININGS[-3:] for form in ("replicated", "gathered")]
    expected = [in_torch(training) for training, _ in runs]
    for results, wanted in zip(run_ranks(3, all_trained, runs)[-1], expected, strict=True):
        assert_close(results, wanted, 1e-8)


@pytest.mark.slow
def test_two_emulated_gpus():
    runs = [(training, "sharded") for training in TRAININGS[-3:]]
    expected = [in_torch(training) for training, _ in runs]
    on_gpus = run_ranks(2, all_trained, runs, "gpu", env=cuda.environment(reverse=True))[0]
    for results, wanted in zip(on_gpus, expected, strict=True):
        assert_close(results, wanted, 1e-8)


@pytest.mark.parametrize("name", MARGINS)
def test_every_branch_of_a_margin(name):
    """Angles near 0 and pi, lengths beyond the bounds, and wrong classes that lie along a feature."""
    torch = pytest.importorskip("torch")
    from tests.layers.head import torch_margins

    fields, reference, arguments = MARGINS[name]
    inputs = {"x": (8, 20), "label": np.arange(0.0, 32, 4)}
    case = head("", f"{RECOMPUTED} margin_param {{ scale: 2 {fields} }}", NO_BIAS, inputs=inputs)
    harness = Harness(case, cpu(Precision.FP64))
    values, weights = with_angles(harness.values(), np.array([0.02, 0.1, 0.9, 1.5, 1.7, 2.8, 3.05, 3.13]))
    values["input x"] *= np.array([5, 60, 0.5, 20, 10, 45, 0.1, 8])[:, None]
    values[weights][[1, 2]] = values["input x"][2:4] * [[1], [-1]] + 0.01
    running = [name for name in values if name.startswith("blob") and name != weights]
    values |= dict(zip(running, np.array([[50.0], [9.0]]), strict=True)) if reference == "AdaFace" else {}
    margin = getattr(torch_margins, reference)(**arguments)
    margin.running = [values[key].item() for key in running]

    x, w = (torch.tensor(values[key], requires_grad=True) for key in ("input x", weights))
    loss, _ = torch_margins.loss_and_accuracy(margin, x, w, torch.tensor(inputs["label"]).long(), scale=2)
    loss.backward()
    expected = {"top loss": loss, "gradient of input x": x.grad, f"gradient of {weights}": w.grad}
    assert_close(harness.run(values), {key: value.detach().numpy() for key, value in expected.items()}, 1e-8)
