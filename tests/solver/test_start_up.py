"""What is refused or warned of before the first step."""

import os

import pytest

import caffepy
from tests.support import cli
from tests.support.layers import layer
from tests.support.training import BODY, DATA, messages, saved_iterations, write_images, write_job

NOISE = """layer {{ name: "data" type: "DummyData" top: "data" top: "label"
  dummy_data_param {{ shape {{ dim: [4, 3, 8, 8] }} shape {{ dim: 4 }} }} }}"""


def python_layer(module, name):
    return layer("Python", f'python_param {{ module: "{module}" layer: "{name}" }}', "label", "mine")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_iter": -1}, "solver.prototxt:6: max_iter must be 0 or more"),
        ({"base_lr": "nan"}, "solver.prototxt:3: base_lr must be a finite number"),
        ({"lr_policy": "'stepp'"}, "solver.prototxt:4: lr_policy 'stepp' is unknown"),
        ({"iter_size": 2**31 - 1}, "iter_size must be from 1 to"),
        ({"test_iter": -1}, "test_iter must be"),
        ({"comm_timeout": 0}, "comm_timeout must be"),
        ({"net": None}, "solver.prototxt: give exactly one of net"),
        ({"net": "'absent.prototxt'"}, "absent.prototxt: no such file"),
        ({"test_net": "'absent.prototxt'", "test_iter": 1}, "absent.prototxt: no such file"),
        ({"test_net": "'absent.prototxt'"}, "0 test_iter for 1 test net(s)"),
        ({"weights": "'absent.caffemodel'"}, "absent.caffemodel: no such file"),
        ({"snapshot_prefix": "'/absent/volume/run'"}, "/absent/volume does not exist"),
        ({"batch": 2**31 - 1}, "batch_size"),
    ],
)
def test_refusals(fields, message, images, tmp_path):
    log = cli.run(
        "train", "--cpu", "--solver", write_job(tmp_path, images, display=1, **fields), status=1
    ).stderr
    assert message in "".join(messages(log, "E"))
    assert "Iteration" not in log


def test_a_snapshot_and_weights_exclude_each_other():
    assert "not both" in cli.refused("train", "-solver", "s", "-snapshot", "a", "-weights", "b")


def test_a_run_of_no_steps_is_warned_of(images, tmp_path):
    log = cli.run("train", "--cpu", "--solver", write_job(tmp_path, images, max_iter=None)).stderr
    (warning,) = messages(log, "W")
    assert "nothing will be trained" in warning


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lr_policy": "'multi_step'"}, "lr_policy 'multi_step' is unknown"),
        ({"lr_policy": "'step'", "gamma": 0.1}, "needs stepsize"),
        ({"snapshot": -1}, "snapshot must be"),
        ({"iter_size": 0}, "iter_size"),
        ({"average_loss": 0}, "average_loss"),
        (
            {"body": BODY.replace('name: "fc"', 'name: "fc/"'), "snapshot_format": "HDF5"},
            "cannot hold this name",
        ),
        ({"body": BODY.replace('name: "fc"', 'name: "conv"')}, "an earlier layer with weights has this name"),
        ({"snapshot_prefix": "'/absent/volume/run'"}, "/absent/volume does not exist"),
        ({"snapshot_prefix": f"'{__file__}/run'"}, "is not a folder"),
        ({"metrics_file": r"'logs\0901.jsonl'"}, "metrics_file: cannot write"),
        ({"metrics_file": "'.'"}, "metrics_file: cannot write"),
        ({"tensorboard_dir": f"'{__file__}'"}, "tensorboard_dir: cannot write"),
        ({"data": NOISE, "test_iter": 0, "test_interval": 10}, "cannot test every sample once"),
        ({"verification": f"{{ pairs: '{__file__}' blob: 'fc' }}"}, "test_start_up.py"),
        ({"body": BODY + python_layer("./mine", "Mine")}, "not a path like './mine'"),
        ({"body": BODY + python_layer("pathlib", "Path")}, "derives from caffe.Layer"),
    ],
)
def test_the_dry_run_refuses_what_training_would(fields, message, images, tmp_path):
    solver = write_job(tmp_path, images, display=1, **fields)
    assert message in cli.refused("dry-run", "--cpu", "--solver", solver)
    log = cli.run("train", "--cpu", "--solver", solver, status=1).stderr
    assert message in "".join(messages(log, "E")) and "Iteration" not in log


def test_a_test_net_that_cannot_run_is_found_before_the_first_step(images, tmp_path):
    narrow = layer(
        "InnerProduct", "inner_product_param { num_output: 2 } include { phase: TEST }", "pool", "two"
    )
    body = BODY + narrow + layer("Accuracy", "include { phase: TEST }", "two label", "right")
    fields = {"test_iter": 1, "test_interval": 10, "test_initialization": "false", "display": 1}
    log = cli.run(
        "train", "--cpu", "--solver", write_job(tmp_path, images, body=body, **fields), status=1
    ).stderr
    assert "layer 'Accuracy'" in log and "Iteration" not in log


@pytest.mark.parametrize(
    "obstacle", ["is a folder", "too long", "holds something else", "there is no folder"]
)
def test_outputs_that_cannot_be_written_are_refused_at_once(obstacle, images, tmp_path):
    (tmp_path / "taken_iter_20.caffemodel").mkdir()
    output = layer("HDF5Output", f'hdf5_output_param {{ file_name: "{tmp_path}/absent/out.h5" }}', "fc", "")
    fields = {
        "is a folder": {"snapshot_prefix": f"'{tmp_path}/taken'"},
        "too long": {"snapshot_prefix": f"'{tmp_path}/{'x' * 240}'"},
        "holds something else": {"metrics_file": f"'{tmp_path}/net.prototxt'"},
        "there is no folder": {"body": BODY + output},
    }
    solver = write_job(tmp_path, images, **fields[obstacle])
    for command in ("dry-run", "train"):
        assert obstacle in cli.run(command, "--cpu", "--solver", solver, status=1).stderr


def test_a_bad_sample_late_in_the_first_test_is_found_before_the_first_step(tmp_path):
    source = write_images(tmp_path / "images", records={30: b"damaged"})
    fields = {"test_iter": 5, "test_interval": 2, "test_initialization": "false", "display": 1}
    solver = write_job(tmp_path, source, data=DATA.replace("shuffle: true", ""), **fields)
    assert "Iteration" not in cli.run("train", "--cpu", "--solver", solver, status=1).stderr


def test_a_script_hears_of_a_snapshot_that_would_fail_before_it_steps(images, tmp_path, capsys):
    solver = caffepy.get_solver(
        write_job(tmp_path, images, snapshot=5, snapshot_prefix="'/absent/volume/run'")
    )
    solver.step(1)
    solver.step(1)
    assert capsys.readouterr().err.count("/absent/volume does not exist") == 1
    with pytest.raises(caffepy.UserError, match="/absent/volume does not exist"):
        solver.step(10)
    assert solver.iter == 2


def test_a_spill_dir_that_only_looks_like_a_users_home(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = DATA.replace("shuffle: true", 'cache {{ name: "tilde" spill_dir: "~spill_area" }}')
    cli.run("train", "--cpu", "--solver", write_job(tmp_path, images, data=data, max_iter=1))
    assert (tmp_path / "~spill_area").is_dir()


def test_weights_in_a_folder_whose_name_is_not_utf8(images, tmp_path):
    solver, folder = write_job(tmp_path, images, max_iter=1), tmp_path / os.fsdecode(b"mod\xe8les")
    cli.run("train", "--cpu", "--solver", solver)
    folder.mkdir()
    weights = (tmp_path / "run_iter_1.caffemodel").rename(folder / "start.caffemodel")
    for command in (["train"], ["time", "--iterations=1"]):
        assert "Loaded from" in cli.run(*command, "--cpu", "--solver", solver, "--weights", weights).stderr


def test_snapshots_beside_a_solver_in_such_a_folder(images, tmp_path):
    (folder := tmp_path / os.fsdecode(b"mod\xe8les")).mkdir()
    for end in (1, 2):
        solver = write_job(tmp_path, images, max_iter=end, snapshot_prefix=None).rename(folder / "s.prototxt")
        log = cli.run("train", "--cpu", "--solver", solver, "--snapshot=auto").stderr
    assert "Resuming" in log and saved_iterations(folder) == [1, 2]


@pytest.mark.parametrize("command", ["time", "compute_image_mean"])
def test_other_commands_look_at_their_output_before_their_work(command, images, tmp_path):
    words = ["--cpu", "--solver", "absent.prototxt", "--trace"] if command == "time" else ["absent"]
    assert "does not exist; create it" in cli.refused(command, *words, tmp_path / "missing" / "output")
