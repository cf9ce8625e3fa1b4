"""The commands and pycaffe tell the same findings, each once."""

import numpy as np
import pytest

import caffepy
from tests.diagnose.findings.jobs import CLASSIFIER, dummy, loss, product, solver_text, table
from tests.support import cli
from tests.support.layers import layer
from tests.support.training import messages


def warnings(*words):
    return messages(cli.run(*words).stderr, "W")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caffepy.set_mode_cpu()
    return tmp_path


def write(folder, net, fields=""):
    (folder / "net.prototxt").write_text(net)
    (folder / "solver.prototxt").write_text(solver_text(net, fields))


def test_one_line_for_a_mistake_in_several_layers_and_nets(folder, capsys):
    odd = "".join(layer("TanH", "lrn_param { k: 2 }", "x", "x", name) for name in "abc")
    write(folder, dummy() + odd + CLASSIFIER, "test_iter: 1 test_interval: 1")
    net = caffepy.Net("net.prototxt", caffepy.TEST)
    net.forward()
    net.save("w.caffemodel")
    told = [messages(capsys.readouterr().err, "W")]
    caffepy.get_solver("solver.prototxt").step(2)
    told.append(messages(capsys.readouterr().err, "W"))
    told += [warnings(command, "--cpu", "--solver", "solver.prototxt") for command in ("train", "check")]
    told.append(warnings("dry-run", "--cpu", "--solver", "solver.prototxt", "--device-memory", "1M"))
    told += [warnings("dry-run", "--model", "net.prototxt", "--phase", each) for each in ("TRAIN", "TEST")]
    told.append(warnings("test", "--cpu", "--model", "net.prototxt", "--weights", "w.caffemodel"))
    expected = "layer 'a': TanH does not read lrn_param; remove it, or check the layer's type."
    expected += " The same goes for 'b', 'c'."
    assert [[line.partition(": ")[2] for line in lines] for lines in told] == [[expected]] * 8


def test_stored_statistics_are_judged_as_loaded(folder, capsys):
    write(
        folder,
        dummy() + layer("BatchNorm", "batch_norm_param { use_global_stats: true }", "x", "x") + CLASSIFIER,
    )
    net = caffepy.Net("net.prototxt", caffepy.TRAIN)
    for name, value in (("zero", 0), ("sound", 1)):
        for blob in net.params["BatchNorm"]:
            blob.data[...] = value
        net.save(name)
    net.forward()
    solver = caffepy.get_solver("solver.prototxt")
    solver.net.copy_from("sound")
    solver.step(1)
    assert messages(capsys.readouterr().err, "W") == []
    assert warnings("train", "--cpu", "--solver", "solver.prototxt", "--weights", "sound") == []
    (warning,) = warnings("train", "--cpu", "--solver", "solver.prototxt", "--weights", "zero")
    assert "layer 'BatchNorm': it normalises by stored statistics" in warning


@pytest.mark.parametrize(("fields", "count"), [("", 0), ("batch_norm_param { use_global_stats: false }", 1)])
def test_scores_and_features_that_depend_on_the_batch(fields, count, folder):
    write(folder, table(folder / "a.h5", x=np.eye(4, dtype="f4")) + layer("BatchNorm", fields))
    net = caffepy.Net("net.prototxt", caffepy.TEST)
    for blob in net.params["BatchNorm"]:
        blob.data[...] = 1
    net.save("w")
    for command, *flags in (("test", "--all"), ("extract_features", "--blobs", "y", "--output", "y.h5")):
        told = warnings(command, "--cpu", "--model", "net.prototxt", "--weights", "w", *flags)
        assert len(told) == count and all("'BatchNorm': it normalises a test batch" in line for line in told)


def test_what_a_script_feeds_is_judged_at_its_first_pass(folder, capsys):
    inputs = layer("Input", "input_param { shape { dim: 2 dim: 4 } shape { dim: 2 } }", "", "x label")
    write(folder, inputs + product(outputs=1) + loss("SigmoidCrossEntropyLoss"))
    net = caffepy.Net("net.prototxt", caffepy.TRAIN)
    for _ in range(2):
        net.forward(x=np.ones((2, 4)), label=np.array([0, 255]))
    (warning,) = messages(capsys.readouterr().err, "W")
    assert "'label' holds 255" in warning

    shape = "memory_data_param { batch_size: 2 channels: 4 height: 1 width: 1 }"
    write(
        folder, layer("MemoryData", f"transform_param {{ scale: 0.5 }} {shape}", "", "x label") + CLASSIFIER
    )
    net = caffepy.Net("net.prototxt", caffepy.TEST)
    assert "transform_param is not applied" in capsys.readouterr().err
    net.set_input_arrays(np.ones((2, 4, 1, 1)), np.array([0.5, 1]))
    net.forward()
    (warning,) = messages(capsys.readouterr().err, "W")
    assert "holds 0.5" in warning


def test_a_test_net_that_breaks_for_lack_of_a_stage_points_to_test_state(folder):
    staged = layer("TanH", "include { stage: 'fine' }") + product(bottom="y") + loss()
    write(folder, dummy() + staged, "test_iter: 1 test_interval: 1")
    message = cli.refused("train", "--cpu", "--solver", "solver.prototxt", "--stage", "fine")
    assert "lacks layer 'TanH'" in message and "test_state" in message
