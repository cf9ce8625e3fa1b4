"""A Teacher gives what its net gives alone, and stays out of training."""

import cv2
import numpy as np
import pytest

import caffepy
from caffepy.devices import DeviceRequest, planning_target
from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.program import Job, Precision, Role
from caffepy.program.ops import Collective, Join
from caffepy.program.planner import plan_memory
from caffepy.schema import parse_net, parse_solver, pb
from caffepy.solver.training import Training
from caffepy.weights import read_weights, write_caffemodel
from tests.support.classifiers import product
from tests.support.cli import run
from tests.support.layers import assert_close, layer
from tests.support.teachers import forward, source, write_teacher
from tests.support.traces import trace_forward
from tests.support.training import BODY, DATA, write_images, write_job

SHAPE = (4, 3, 8, 8)
X = np.random.default_rng(0).standard_normal(SHAPE)


def conv(bottom, top, fields="bias_term: false"):
    return layer(
        "Convolution",
        f"convolution_param {{ num_output: 4 kernel_size: 3 pad: 1 {fields} }}",
        bottom,
        top,
        top,
    )


def norm(blob):
    scale = layer("Scale", "scale_param { bias_term: true }", blob, blob, f"{blob}_scale")
    return layer("BatchNorm", "", blob, blob, f"{blob}_bn") + scale


LAYERS = (
    (conv("data", "a") + norm("a") + layer("PReLU", "", "a", "a"))
    + (conv("a", "b", "group: 2") + norm("b") + layer("Eltwise", "", "a b", "sum"))
    + (conv("sum", "forked") + layer("BN", "", "forked", "side") + layer("Concat", "", "forked side", "both"))
    + (layer("Dropout", "", "both", "both") + layer("InnerProduct", product(7), "both", "feature", "feature"))
    + (norm("feature") + layer("InnerProduct", product(5), "feature", "fc", "fc"))
)
NET = source((1, *SHAPE[1:])) + LAYERS


def teacher(files, blobs="fc", fields="", more=""):
    named = "".join(f' blob: "{blob}"' for blob in blobs.split())
    tops = " ".join(f"t_{blob}" for blob in blobs.split())
    return layer("Teacher", f"teacher_param {{ {files}{named} {fields} }} {more}", "data", tops, "teacher")


def alone(folder, x, blobs=("fc",), name="teacher"):
    results = forward(source(x.shape) + LAYERS, blobs, x, [folder / f"{name}.caffemodel"])[0]
    return {f"t_{blob}": values for blob, values in results.items()}


@pytest.mark.parametrize("passes", ["", 'disable_pass: "fuse_affine"'])
@pytest.mark.parametrize("blobs", ["fc", "fc feature b a"])
def test_it_equals_the_net_alone_with_batch_norms_folded(tmp_path, blobs, passes):
    net = source(SHAPE) + teacher(write_teacher(tmp_path, passes + NET), blobs)
    expected = alone(tmp_path, X, blobs.split())
    results, program = forward(net, list(expected), X, phase=pb.TRAIN)
    assert_close(results, expected, 1e-12)
    assert "affine_coefficients" not in [op.name for op in program.ops]
    # Left are the PReLU, and as a Scale the BN whose bottom has a second reader.
    assert [op.name for op in program.ops].count("affine_forward") == 2


def test_several_teachers_are_averaged(tmp_path):
    files = write_teacher(tmp_path, NET, "one", 1) + f' weights: "{tmp_path}/two.caffemodel"'
    write_teacher(tmp_path, NET, "two", 2)
    one, two = (alone(tmp_path, X, name=name)["t_fc"] for name in ("one", "two"))
    assert_close(forward(source(SHAPE) + teacher(files), ["t_fc"], X)[0], {"t_fc": (one + two) / 2}, 1e-12)


@pytest.mark.parametrize("size", [(5, 13), (16, 16)])
def test_images_are_resized_to_the_teachers_input(tmp_path, size):
    x = np.random.default_rng(1).standard_normal((4, 3, *size))
    resized = np.array([[cv2.resize(plane, (8, 8)) for plane in image] for image in x])
    net = source(x.shape) + teacher(write_teacher(tmp_path, NET))
    assert_close(forward(net, ["t_fc"], x)[0], alone(tmp_path, resized), 1e-5)


@pytest.mark.parametrize("stated_in", ["the layer", "its net"])
def test_a_teacher_gets_its_own_preprocessing_of_the_students_pixels(tmp_path, stated_in):
    def data(transform):
        fields = f'data_param {{ source: "{tmp_path}/db" batch_size: 4 }}'
        return layer("Data", f"{fields} transform_param {{ crop_size: 8 {transform} }}", "", "data")

    write_images(tmp_path / "db", 4)
    own = "rgb: true mean_value: [90, 100, 110] std_value: [50, 60, 70]"
    if stated_in == "its net":
        teaching = teacher(write_teacher(tmp_path, data(own) + LAYERS))
    else:
        teaching = teacher(write_teacher(tmp_path, NET), more=f"transform_param {{ {own} }}")
    results = forward(data("mean_value: [1, 2, 3] std_value: [4, 5, 6] scale: 0.5") + teaching, ["t_fc"])[0]
    assert_close(results, alone(tmp_path, forward(data(own), ["data"])[0]["data"]), 1e-9)


def test_a_teacher_whose_source_states_no_preprocessing_gets_the_students(tmp_path):
    fields = f'data_param {{ source: "{write_images(tmp_path / "db", 4)}" batch_size: 4 }}'
    data = layer("Data", f"{fields} transform_param {{ crop_size: 8 scale: 0.01 }}", "", "data")
    files = write_teacher(tmp_path, NET)
    (tmp_path / "teacher.prototxt").write_text(layer("HDF5Data", "", "", "data label") + LAYERS)
    results = forward(data + teacher(files), ["data", "t_fc"])[0]
    assert_close(results, {"data": results["data"]} | alone(tmp_path, results["data"]), 1e-9)


def test_in_bfloat16_it_stays_near(tmp_path):
    net = source(SHAPE) + teacher(write_teacher(tmp_path, NET), more="transform_param { scale: 2 }")
    assert_close(forward(net, ["t_fc"], X, precision=Precision.BF16)[0], alone(tmp_path, 2 * X), 0.05)


def test_in_bfloat16_its_ids_stay_exact(tmp_path):
    lookup = layer("Embed", "embed_param { input_dim: 1000 num_output: 5 }", "data", "fc", "fc")
    ids, files = np.arange(996.0, 1000), write_teacher(tmp_path, source((4,)) + lookup)
    expected = forward(source((4,)) + lookup, ["fc"], ids, [tmp_path / "teacher.caffemodel"])[0]["fc"]
    results = forward(source((4,)) + teacher(files), ["t_fc"], ids, precision=Precision.BF16)[0]
    assert_close(results, {"t_fc": expected}, 0.02)


def test_a_recurrent_teacher_keeps_to_its_rank(tmp_path):
    inputs = source((3, 2, 4)) + source((3, 2), "cont")
    files = write_teacher(
        tmp_path, inputs + layer("LSTM", "recurrent_param { num_output: 5 }", "data cont", "h")
    )
    net = inputs + layer("Teacher", f'teacher_param {{ {files} blob: "h" }}', "data cont", "t_h")
    job = Job(planning_target(DeviceRequest("cpu")), rank=1, ranks=2, dry=True)
    traced = trace_forward(build_graph(parse_net(net), pb.NetState(phase=pb.TRAIN), job))
    assert traced.blobs["t_h"].shape == (3, 2, 5)
    assert not any(isinstance(op, Collective) for op in traced.program.ops)


def test_statistics_stored_with_a_weight_of_zero_are_used(tmp_path):
    files = write_teacher(tmp_path, source(SHAPE) + layer("BatchNorm", "", "data", "a", "a"))
    net = pb.NetParameter(layer=[pb.LayerParameter(name="a")])
    write_caffemodel(tmp_path / "teacher.caffemodel", net, {"a": [np.ones(3), np.full(3, 4.0), np.zeros(1)]})
    assert_close(forward(source(SHAPE) + teacher(files, "a"), ["t_a"], X)[0], {"t_a": (X - 1) / 2}, 1e-5)


def test_pycaffe_runs_it_at_any_batch_size(tmp_path):
    (tmp_path / "net.prototxt").write_text(source(SHAPE) + teacher(write_teacher(tmp_path, NET)))
    caffepy.set_mode_cpu()
    net = caffepy.Net(str(tmp_path / "net.prototxt"), caffepy.TEST)
    for x in (X, X[:3]):
        net.blobs["data"].reshape(*x.shape)
        assert_close(net.forward(data=x), alone(tmp_path, x), 1e-4)
    assert not net.params


DISTILLING = layer("KnowledgeDistillation", "", "fc t_fc", "kd")


def test_training_tests_with_it_and_snapshots_leave_it_out(tmp_path):
    db = write_images(tmp_path / "db")
    write_teacher(tmp_path, DATA.format(source=db, batch=2) + LAYERS)
    files = f'net: "{tmp_path}/teacher.prototxt" weights: "{tmp_path}/teacher.caffemodel"'
    solver = write_job(tmp_path, db, body=BODY + teacher(files) + DISTILLING, test_iter=0, test_interval=20)
    log = run("train", "--cpu", "--solver", solver).stderr
    before, after = (float(part.split()[0]) for part in log.split(": kd = ")[1:])
    assert after < before
    assert list(read_weights(tmp_path / "run_iter_20.caffemodel")) == ["conv", "relu", "fc"]


def planned(files, device):
    net = source((64, *SHAPE[1:])) + source((64,), "label") + BODY + teacher(files) + DISTILLING
    job = Job(planning_target(DeviceRequest(device)), dry=True)
    return Training(parse_solver(f"net_param {{ {net} }} test_iter: 1"), job)


def test_a_dry_run_reads_no_weights_and_the_test_net_shares_them(tmp_path):
    files = write_teacher(tmp_path, NET)
    (tmp_path / "teacher.caffemodel").unlink()
    training = planned(files, "cpu")
    train, test = (
        {x.buffer for op in traced.program.ops for x in op.reads if x.buffer.role == Role.PARAMETER}
        for traced in (training.step.passes[0], training.tests[0].compiled())
    )
    assert train == test and len(train) > len(training.graph.parameters)


def test_on_a_gpu_it_runs_beside_the_student_until_its_top_is_needed(tmp_path):
    ops = planned(write_teacher(tmp_path, NET), "gpu").step.passes[0].program.ops
    (join,) = (index for index, op in enumerate(ops) if isinstance(op, Join))
    assert ops[0].aside and all(op.aside == (op.layer == "teacher") for op in ops)
    assert ops[join].layer == "KnowledgeDistillation" and "conv" in {op.layer for op in ops[:join]}


def test_its_activations_are_gone_before_the_students_come(tmp_path):
    program = planned(write_teacher(tmp_path, NET), "cpu").step.passes[0].program
    student_starts = next(index for index, op in enumerate(program.ops) if op.layer != "teacher")
    blocks = [each for each in plan_memory(program).blocks if each.first < student_starts <= each.last]
    assert [list(block.buffers)[-1].nbytes for block in blocks] == [64 * 5 * 4]


@pytest.mark.parametrize(
    ("blobs", "fields", "shape", "message"),
    [
        ("feat", "", SHAPE, "teacher.prototxt: the TEST net has no blob 'feat'.*'feature'"),
        ("fc", 'blob: "a"', SHAPE, "a `blob` of the teacher for each top"),
        (
            "fc",
            "",
            (4, 1, 8, 8),
            r"takes an input of shape \(1, 3, 8, 8\), but the bottom has \(4, 1, 8, 8\)",
        ),
        ("fc", "new_height: 9 new_width: 9", SHAPE, "layer 'feature': its blobs have shapes"),
        ("fc", 'weights: "absent.caffemodel"', SHAPE, "absent.caffemodel"),
        ("fc", 'weights: "short.caffemodel"', SHAPE, "short.caffemodel: no weights for .*'b'"),
        ("fc", 'net: "short.prototxt"', SHAPE, "one net, or one for each of the weights"),
    ],
)
def test_refusals(tmp_path, monkeypatch, blobs, fields, shape, message):
    monkeypatch.chdir(tmp_path)
    write_teacher(tmp_path, source(SHAPE) + conv("data", "a"), "short")
    with pytest.raises(UserError, match=f"layer 'teacher': .*{message}"):
        forward(source(shape) + teacher(write_teacher(tmp_path, NET), blobs, fields), [], X)


def test_a_diverged_teacher_is_refused(tmp_path):
    files = write_teacher(tmp_path, source(SHAPE) + conv("data", "a"))
    net = pb.NetParameter(layer=[pb.LayerParameter(name="a")])
    write_caffemodel(tmp_path / "teacher.caffemodel", net, {"a": [np.full((4, 3, 3, 3), np.nan, np.float32)]})
    with pytest.raises(UserError, match="NaN or infinite weights in a/0"):
        forward(source(SHAPE) + teacher(files, "a"), [], X)


@pytest.mark.parametrize(
    ("blob", "copies", "loss", "message"),
    [
        ("prob", 1, layer("KnowledgeDistillation", "", "fc t_prob", "kd"), "'t_prob' holds probabilities"),
        ("fc", 1, layer("InnerProductSoftmaxWithLoss", product(5), "data t_fc", "kd"), "'t_fc' holds logits"),
        ("best", 2, "", "'best' holds class numbers"),
        ("t_again", 1, "", "depend on this Teacher itself"),
    ],
    ids=["probabilities", "logits", "mean of classes", "itself"],
)
def test_a_blob_of_the_wrong_kind_is_refused(tmp_path, blob, copies, loss, message):
    net = NET + layer("Softmax", "", "fc", "prob") + layer("ArgMax", "", "fc", "best")
    files = write_teacher(tmp_path, net) + f' weights: "{tmp_path}/teacher.caffemodel"' * (copies - 1)
    itself = layer("Teacher", f'teacher_param {{ {files} blob: "t_again" }}', "data", "t_again")
    (tmp_path / "teacher.prototxt").write_text(net + itself)
    student = source(SHAPE) + layer("InnerProduct", product(5), "data", "fc", "fc")
    with pytest.raises(UserError, match=message):
        forward(student + teacher(files, blob) + loss, [], X)


def test_a_setting_changes_the_teachers_own_net(tmp_path):
    files = write_teacher(tmp_path, source(SHAPE) + layer("Power", "", "data", "fc", "gain"))
    net = source(SHAPE) + teacher(files, fields='setting: "gain.power_param.scale=3"')
    np.testing.assert_allclose(forward(net, ["t_fc"], X)[0]["t_fc"], 3 * X)
    with pytest.raises(UserError, match="Did you mean 'gain'"):
        forward(net.replace('"gain.', '"gian.'), ["t_fc"], X)
