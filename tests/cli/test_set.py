import json

import numpy as np
import pytest

from caffepy.cli.main import command_names, command_parser
from caffepy.errors import UserError
from caffepy.schema import parse_net, read_net, read_solver, without_origins
from tests.support.cli import refused, run
from tests.support.training import BODY, messages, saved_weights, write_job

NET = """
layer { name: "data" type: "Data" data_param { batch_size: 1 } }
layer { name: "data" type: "Data" data_param { batch_size: 2 } }
layer { name: "power" type: "Power" power_param { scale: 2 shift: 1 } }
layer { name: "power.0" type: "Scale" param { lr_mult: 1 } param { lr_mult: 2 } }
"""


@pytest.fixture
def solver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net").write_text(NET)
    (tmp_path / "solver").write_text('train_net: "net" test_net: "net" power: 1 stepvalue: 5 display: 3')
    return "solver"


@pytest.mark.parametrize(
    ("setting", "before", "after"),
    [
        ("power.power_param.scale=-0.5", "scale: 2", "scale: -0.5"),
        ("power.power_param={power:3}", "scale: 2 shift: 1", "power: 3"),
        ("power.power_param.shift=", "shift: 1", ""),
        ("power.0.param[1].lr_mult=7", "lr_mult: 2", "lr_mult: 7"),
        ("power.param.name=a=b \\c", '"Power"', '"Power" param { name: "a=b \\\\c" }'),
        ("data.data_param.backend=LMDB", "batch_size", "backend: LMDB batch_size"),
        ("force_backward=true", '\nlayer { name: "power" ', '\nforce_backward: true layer { name: "power" '),
    ],
)
def test_a_setting_equals_an_edit_of_each_net(solver, setting, before, after):
    param = read_solver(solver, [setting])
    nets = [read_net("net", [setting]), param.train_net_param, *param.test_net_param]
    assert list(map(without_origins, nets)) == [parse_net(NET.replace(before, after))] * 3


def test_an_index_counts_the_layers_of_a_name_from_the_train_net_on(solver):
    param = read_solver(solver, ["data[2].data_param.batch_size=9"])
    nets = (param.train_net_param, *param.test_net_param)
    assert [layer.data_param.batch_size for net in nets for layer in net.layer[:2]] == [1, 2, 9, 2]


def test_fields_of_a_solver(solver):
    param = read_solver(solver, ["power=2", "stepvalue=[1,2]", "display=", "weights=a", "power=3"])
    assert (param.power, param.stepvalue, param.weights, param.train_net) == (3, [1, 2], ["a"], "net")
    assert not param.HasField("display")


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("base_rl=1", "Did you mean 'base_lr'"),
        ("dta.data_param.batch_size=1", "Did you mean 'data'"),
        ("data=1", "'data' is a layer"),
        ("data.batch_size=1", "belongs inside data_param"),
        ("data[4].name=x", "there are 4"),
        ("power.0.param.lr_mult=1", "choose one, as in param[0]"),
        ("power.type.x=1", "end the path there"),
        ("max_iter=1e3", "Write 1000"),
        ("max_iter=1 display: 2", "follows the value"),
        ("stepvalue[0]=1", "set as a whole"),
    ],
)
def test_a_bad_setting_is_named(solver, setting, problem):
    with pytest.raises(UserError) as caught:
        read_solver(solver, [setting])
    assert str(caught.value).startswith(f"--set {setting}: ") and problem in str(caught.value)


def test_training_follows_the_settings_and_logs_them(images, tmp_path):
    edited = write_job(tmp_path / "edited", images, body=BODY.replace("0.2", "0.5"), base_lr=0.05, max_iter=3)
    plain = write_job(tmp_path / "plain", images, max_iter=3)
    run("train", "--cpu", "--solver", edited)
    settings = ["--set", "base_lr=0.05", "-set=drop.dropout_param.dropout_ratio=0.5"]
    log = run("train", "--cpu", "--solver", plain, *settings).stderr
    assert "Applied --set base_lr=0.05" in messages(log)
    weights = [saved_weights(each.parent / "run_iter_3.caffemodel") for each in (edited, plain)]
    np.testing.assert_array_equal(*weights)

    assert refused("train", "--solver", plain, "--set", "display=-1").startswith("--set display=-1: ")
    assert "PATH=VALUE" in run("train", "--solver", plain, "--set", "display", status=2).stderr
    plan = ["dry-run", "--cpu", "--json", "--model", plain.parent / "net.prototxt"]
    wider = run(*plan, "--set", "conv.convolution_param.num_output=8")
    assert json.loads(wider.stdout)["flops"] > json.loads(run(*plan).stdout)["flops"]


def test_every_command_with_a_model_or_a_solver_has_the_flag():
    helps = {name: command_parser(name).format_usage() for name in command_names()}
    readers = {name for name, text in helps.items() if "--model" in text or "--solver" in text}
    assert "train" in readers and [name for name in readers if "--set " not in helps[name]] == []


@pytest.mark.parametrize(
    "words",
    [
        "test --weights w --model net",
        "time --model net",
        "time --solver solver",
        "check --solver solver",
        "draw net net.svg",
        "cache warm --model net",
        "export --blob b --output o.onnx --model net",
        "extract_features --blobs b --output o.h5 --model net",
        "soft_targets --weights w --blob b --output o.h5 --model net",
        "upgrade_net_proto_text net new",
        "upgrade_solver_proto_text solver new",
    ],
)
def test_commands_hand_the_settings_on(solver, words):
    assert refused(*words.split(), "--set", "absent.name=x").startswith("--set absent.name=x: ")
