"""What is said of the MPI face fork's layers: refusals, and which of two namesakes a file gets."""

import re

import numpy as np
import pytest

import caffepy
from caffepy.errors import UserError
from caffepy.layer_types import Layer, layer_class, register, registry
from caffepy.layer_types.forks.regions import SmoothL1Loss
from caffepy.schema import pb
from tests.layers.cases.mpi_fork import BOXES, CASES
from tests.support.classifiers import solver_for, train
from tests.support.cli import run
from tests.support.layers import Case, Harness, cpu, layer
from tests.support.references import named

BATCH = {"x": (6, 4), "label": np.arange(6) // 2}
MAPS = {"x": (2, 3, 4, 5)}
TRIPLETS, LVQ = "online_triplet_loss_param", "lvq_loss_param"


def case(kind, fields, inputs):
    return Case(kind, layer(kind, fields, " ".join(inputs)), inputs)


MISTAKES = [
    (
        "OnlineTripletLoss",
        f"{TRIPLETS} {{ loss_type: 3 }}",
        BATCH,
        "loss_type 3 divides a distance by itself",
    ),
    ("OnlineTripletLoss", f"{TRIPLETS} {{ loss_type: 1 normalize: true }}", BATCH, "which has no normalize"),
    ("OnlineTripletLoss", f"{TRIPLETS} {{ images_per_anchor: 1 }}", BATCH, "images_per_anchor at least 2"),
    ("OnlineTripletLoss", f"{TRIPLETS} {{ images_per_anchor: 7 }}", BATCH, "the whole batch has 6 rows"),
    ("LvqLoss", f"{LVQ} {{ num_output: 3 update_center: true }}", BATCH, "never implemented update_center"),
    ("LvqLoss", f"{LVQ} {{ num_output: 3 alpha: 1 margin: 1 }}", BATCH, "alpha selects the MPI face fork's"),
    ("SnpcLoss", "", BATCH, "set num_output"),
    ("DistanceLoss", "distance_loss_param { num_output: 3 }", BATCH, "set num_class_per_batch"),
    ("DistanceLoss", "distance_loss_param { num_output: 3 num_class_per_batch: 2 }", BATCH, "is 8; make"),
    ("SmoothL1Loss", "", MAPS | {"z": (3, 40)}, "equal batch sizes and counts"),
    ("SmoothL1Loss", "smooth_l1_loss_param { sigma: 0 }", MAPS | {"z": (2, 60)}, "sigma must be above 0"),
    ("ROIPooling", "", MAPS | {"boxes": (1, 5)}, "set pooled_h and pooled_w"),
    (
        "ROIPooling",
        "roi_pooling_param { pooled_h: 1 pooled_w: 1 }",
        MAPS | {"boxes": (5, 4)},
        "needs rows of",
    ),
    ("WeightenEltwise", "eltwise_param { operation: MAX }", MAPS | {"z": MAPS["x"]}, "only SUM has weights"),
    ("BatchReduction", "batch_reduction_param { level: [1, 2] }", MAPS, "their squares add up to 2"),
    ("BatchReduction", "batch_reduction_param { reduction_param { operation: ASUM } }", MAPS, "SUM or MEAN"),
]


@pytest.mark.parametrize(("kind", "fields", "inputs", "message"), MISTAKES, ids=[row[-1] for row in MISTAKES])
def test_mistake(kind, fields, inputs, message):
    with pytest.raises(UserError, match=f"layer '{kind}': .*{re.escape(message)}"):
        Harness(case(kind, fields, inputs), cpu())


@pytest.mark.parametrize(("column", "value"), [(0, 2), (0, -1), (0, np.nan), (3, np.inf)])
def test_a_bad_box_stops_the_run(column, value):
    harness, boxes = Harness(named(CASES, "two images"), cpu()), BOXES.copy()
    boxes[4, column] = value
    with pytest.raises(UserError, match="row 4 of 'boxes' is not a box"):
        harness.run(harness.values() | {"input boxes": boxes})


@pytest.mark.parametrize(
    ("kind", "ambiguous", "settled", "inputs", "advice"),
    [
        (
            "OnlineTripletLoss",
            f"{TRIPLETS} {{ margin: 1 }}",
            f"{TRIPLETS} {{ normalize: true }}",
            BATCH,
            "loss_type",
        ),
        ("LvqLoss", f"{LVQ} {{ num_output: 3 }}", f"{LVQ} {{ num_output: 3 form: HINGE }}", BATCH, "alpha"),
        ("Normalize", "", "normalize_param {}", MAPS, "NormL2"),
        (
            "CenterLoss",
            *(f"center_loss_param {{ num_output: 3 }} param {{ lr_mult: {n} }}" for n in (1, 0)),
            BATCH,
            "lr_mult: 0",
        ),
    ],
)
def test_the_log_says_how_to_get_the_forks_meaning(kind, ambiguous, settled, inputs, advice, capsys):
    Harness(case(kind, settled, inputs), cpu())
    assert not capsys.readouterr().err
    Harness(case(kind, ambiguous, inputs), cpu())
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("I") and "MPI face fork" in line and advice in line


def test_triplets_for_more_gpus_run_on_fewer_and_say_so(capsys):
    def result(fields):
        fields = f"{TRIPLETS} {{ anchors_per_batch: 2 images_per_anchor: 2 margin: 9 {fields} }}"
        return Harness(case("OnlineTripletLoss", fields, BATCH), cpu()).run()["gradient of input x"]

    as_meant = result("num_gpus: 1")
    assert as_meant.any() and not capsys.readouterr().err
    np.testing.assert_array_equal(result("num_gpus: 4"), as_meant)
    assert "set num_gpus: 1" in capsys.readouterr().err


@pytest.mark.parametrize(("classes", "warnings"), [(1, 0), (50, 1)])
def test_a_group_of_several_identities_is_warned_of(classes, warnings, capsys):
    fields = f"{TRIPLETS} {{ num_gpus: 1 images_per_anchor: 4 }}"
    train(layer("OnlineTripletLoss", fields, "feature label"), steps=2, classes=classes)
    assert capsys.readouterr().err.count("group 0 of the batch holds several labels") == warnings


def with_centres(listed, *, encoding="utf-8"):
    for name, values in {"a": [1, 2, 3, 4], "b c": [5, 6, 7, 8], "short": [1], "nan": [np.nan] * 4}.items():
        np.array(values, "<f4").tofile(name)
    if listed is not None:
        with open("list", "w", encoding=encoding, newline="") as file:
            file.write(listed)
    with open("net", "w") as file:
        file.write(case("LvqLoss", f'{LVQ} {{ num_output: 2 center_source: "list" }}', BATCH).prototxt)
    return caffepy.Net("net", caffepy.TRAIN).params["LvqLoss"][0].data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_centres_as_windows_saves_it(encoding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert with_centres('"b c"\r\n.\\a \r\n\r\n', encoding=encoding).tolist() == [[5, 6, 7, 8], [1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (None, "list: no such file"),
        ("a\n", "list lists 1 centres, but num_output is 2"),
        ("a\n\nabsent", "list:3: absent: no such file"),
        ("short\na", "list:1: short: 4 float32 values take exactly 16 bytes"),
        ("a\nnan", "list:2: nan: holds NaN"),
    ],
)
def test_a_bad_list_of_centres(listed, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"layer 'LvqLoss': {message}"):
        with_centres(listed)


def test_a_dry_run_needs_no_centres_and_takes_the_softmax_fields(tmp_path):
    layers = layer(
        "LvqLoss",
        f'{LVQ} {{ num_output: 9 center_source: "absent" }} need_model_parallel: true',
        "feature label",
        "lvq",
    )
    layers += layer("SoftmaxWithLoss", "softmax_param { algorithm: FAST show_loss: true }", "feature label")
    (tmp_path / "solver").write_text(str(solver_for(layers, classes=6)))
    done = run("dry-run", "--cpu", "--solver", tmp_path / "solver", "--ranks", 2)
    assert "algorithm" not in done.stderr and "show_loss has no effect" in done.stderr + done.stdout


def test_a_users_own_layer_keeps_its_name_when_ours_is_imported_later(monkeypatch):
    monkeypatch.setattr(registry, "_classes", registry.layer_classes())
    users = register("SmoothL1Loss")(type("Own", (Layer,), {}))
    register("SmoothL1Loss")(SmoothL1Loss)
    assert layer_class(pb.LayerParameter(type="SmoothL1Loss")) is users
