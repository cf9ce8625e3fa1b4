"""`caffepy soft_targets`, and training from what it stored."""

import shutil
from math import isqrt, prod

import h5py
import numpy as np
import pytest

from caffepy.schema import pb
from caffepy.weights import read_weights, write_caffemodel
from tests.support.classifiers import product
from tests.support.cli import refused, run, spawn
from tests.support.layers import layer
from tests.support.teachers import write_teacher
from tests.support.training import BODY, saved_weights, write_images, write_job

# Stored targets are for the plain image, so nothing is augmented where they must equal a Teacher's.
DATA = """
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }}
  transform_param {{ scale: 0.0078125 mean_value: 128 }}
  data_param {{ source: "{source}" batch_size: {batch} shuffle: true }} }}
"""
TEST_DATA = DATA.replace("TRAIN", "TEST")
BIG = layer("Dropout", "", "data", "data") + layer("InnerProduct", product(5), "data", "logits", "big")
FORMS = {"logits": [], "top 2": ["--top-k", 2, "--temperature", 3], "probabilities": ["--temperature", 3]}


def storing(folder, output):
    model = ["--model", folder / "teacher.prototxt", "--weights", folder / "teacher.caffemodel"]
    return ["soft_targets", "--cpu", *model, "--blob", "logits", "--output", output]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    training = DATA.format(source=write_images(folder / "db"), batch=7)
    write_teacher(
        folder, training + TEST_DATA.format(source=write_images(folder / "other", seed=1), batch=7) + BIG
    )
    for name, flags in FORMS.items():
        run(*storing(folder, folder / f"{name}.h5"), *flags)
    return folder


def stored(path):
    return layer("SoftTargets", f'soft_targets_param {{ source: "{path}" }}', "label", "soft")


def divergence(fields="temperature: 3"):
    return BODY + layer(
        "KnowledgeDistillation", f"knowledge_distillation_param {{ {fields} }}", "fc soft", "kd"
    )


def head(classes=5):
    fields = f"{product(classes)} hard_soft_softmax_param {{ temprature: [1, 3] }}"
    return layer("InnerProductSoftmaxWithLoss", fields, "data label soft", "loss")


@pytest.mark.parametrize(
    ("form", "student"),
    [("logits", divergence()), ("top 2", divergence("temperature: 3 top_k: 2")), ("probabilities", head())],
    ids=list(FORMS),
)
def test_a_shuffled_training_equals_one_with_the_teacher_itself(tmp_path, folder, form, student):
    files = f'net: "{folder}/teacher.prototxt" weights: "{folder}/teacher.caffemodel"'
    teacher = layer("Teacher", f'teacher_param {{ {files} blob: "logits" }}', "data", "soft")
    teacher += layer("Softmax", "softmax_param { temprature: 3 }", "soft", "soft") * (form == "probabilities")
    moved = shutil.copytree(folder / "db", tmp_path / "moved")
    for name, targets in {"stored": stored(folder / f"{form}.h5"), "live": teacher}.items():
        run(
            "train", "--cpu", "--solver", write_job(tmp_path / name, moved, data=DATA, body=targets + student)
        )
    weights = [saved_weights(tmp_path / name / "run_iter_20.caffemodel") for name in ("stored", "live")]
    np.testing.assert_allclose(*weights, atol=1e-4)


def test_ranks_store_and_read_what_one_does(tmp_path, folder):
    spawn(*storing(folder, tmp_path / "shared.h5"), *FORMS["top 2"], ranks=2)
    with h5py.File(tmp_path / "shared.h5") as shared, h5py.File(folder / "top 2.h5") as alone:
        assert shared["targets"].shape == (103, 2, 2) and dict(shared.attrs) == dict(alone.attrs)
        np.testing.assert_allclose(shared["targets"], alone["targets"], atol=1e-6)
    body = stored(tmp_path / "shared.h5") + divergence()
    spawn("train", "--cpu", "--solver", write_job(tmp_path / "2", folder / "db", 4, body, DATA), ranks=2)
    run("train", "--cpu", "--solver", write_job(tmp_path / "1", folder / "db", 8, body, DATA))
    np.testing.assert_allclose(
        *(saved_weights(tmp_path / n / "run_iter_20.caffemodel") for n in "12"), atol=1e-4
    )


@pytest.mark.parametrize(
    ("data", "form", "student", "message"),
    [
        ("other", "logits", divergence(), "logits.h5 is for the 103 samples of"),
        ("db", "top 2", divergence("temperature: 4"), "needs probabilities at temperature 4, but"),
        ("db", "probabilities", divergence(), "needs logits, but layer 'SoftTargets' gives probabilities"),
        ("db", "logits", head(), "gives logits"),
        ("db", "top 2", head(6), "have 5 classes, and the student has 6"),
        ("db", "absent", head(), "absent.h5"),
    ],
    ids=["data", "temperature", "not logits", "not probabilities", "classes", "absent"],
)
def test_targets_for_something_else_are_refused(tmp_path, folder, data, form, student, message):
    solver = write_job(tmp_path, folder / data, data=DATA, body=stored(folder / f"{form}.h5") + student)
    assert message in refused("train", "--cpu", "--solver", solver)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"format": ""}, "not a file of soft targets"),
        ({"provenance": "{"}, "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, folder, attributes, message):
    with h5py.File(shutil.copy(folder / "logits.h5", tmp_path), "r+") as file:
        file.attrs.update(attributes)
    solver = write_job(tmp_path, folder / "db", data=DATA, body=stored(tmp_path / "logits.h5") + divergence())
    assert message in refused("train", "--cpu", "--solver", solver)


def test_the_command_names_its_mistakes_and_writes_nothing(tmp_path, folder):
    command = storing(folder, tmp_path / "t.h5")
    assert "no blob 'logit'" in refused(*command, "--blob", "logit")
    assert "1 to 5 classes here, not 6" in refused(*command, "--top-k", 6)
    assert not list(tmp_path.iterdir())


def store(folder, data, layers, *flags):
    folder.mkdir(exist_ok=True)
    write_teacher(folder, (DATA + TEST_DATA).format(source=data, batch=7) + layers)
    run(*storing(folder, folder / "t.h5"), *flags)
    with h5py.File(folder / "t.h5") as file:
        return file["targets"][:]


def test_a_layers_second_top_is_stored_when_it_is_asked_for(tmp_path, folder):
    halves = layer("Slice", "slice_param { slice_point: 2 }", "logits", "left right")
    right = store(tmp_path, folder / "db", BIG + halves, "--blob", "right")
    with h5py.File(folder / "logits.h5") as whole:
        np.testing.assert_array_equal(right, whole["targets"][:, 2:])


def test_layers_that_are_pinned_to_training_are_stored_as_in_test(tmp_path, folder):
    def layers(norm, dropout):
        return (
            BIG
            + layer("BatchNorm", norm, "logits", "logits")
            + layer("Dropout", dropout, "logits", "logits", "drop")
        )

    pinned = layers("batch_norm_param { use_global_stats: false }", "phase: TRAIN")
    np.testing.assert_array_equal(
        store(tmp_path / "pinned", folder / "db", pinned),
        store(tmp_path / "plain", folder / "db", layers("", "")),
    )


def convolution(size, top):
    fields = f"num_output: 5 kernel_size: {size} weight_filler {{ type: 'xavier' }}"
    return layer("Convolution", f"convolution_param {{ {fields} }}", "data", top, top)


@pytest.mark.parametrize(
    ("teacher", "flags", "student"),
    [
        (convolution(10, "logits"), [], layer("InnerProduct", product(5), "data", "fc", "fc")),
        (BIG, [], convolution(10, "fc")),
        (BIG, ["--top-k", 5], convolution(10, "fc")),
        (convolution(9, "logits"), [], convolution(9, "fc")),
    ],
    ids=["convolution teaches", "convolution learns", "from sparse targets", "at each pixel"],
)
def test_a_convolution_may_be_the_classifier(tmp_path, folder, teacher, flags, student):
    store(tmp_path, folder / "db", teacher, *flags)
    # With the teacher's own weights, the student has nothing left to learn.
    (weights,) = read_weights(tmp_path / "teacher.caffemodel").values()
    size = isqrt(prod(weights[0].shape[1:]) // 3)
    shape = (5, -1) if "InnerProduct" in student else (5, 3, size, size)
    blobs = {"fc": [weights[0].read().reshape(shape), weights[1].read()]}
    write_caffemodel(tmp_path / "same.caffemodel", pb.NetParameter(layer=[{"name": "fc"}]), blobs)
    body = student + stored(tmp_path / "t.h5") + layer("KnowledgeDistillation", "", "fc soft", "kd")
    solver = write_job(tmp_path, folder / "db", data=DATA, body=body, max_iter=1, display=1)
    logs = (
        run("train", "--cpu", "--solver", solver, *more).stderr
        for more in ([], ["--weights", tmp_path / "same.caffemodel"])
    )
    fresh, same = (float(log.split(": kd = ")[1].split()[0]) for log in logs)
    assert abs(same) < 1e-5 and fresh > 0.1
