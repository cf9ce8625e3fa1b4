"""What is refused or warned of before the first step."""

import pytest

from tests.support import cli
from tests.support.training import BODY, DATA, messages, write_job

BATCH_NORM = 'layer {{ name: "bn" type: "BatchNorm" bottom: "fc" top: "bn" batch_norm_param {{ {} }} }}'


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


def warnings_for(folder, images, **fields):
    solver = write_job(folder, images, **{"max_iter": 1, "snapshot_after_train": "false"} | fields)
    return messages(cli.run("train", "--cpu", "--solver", solver).stderr, "W")


def test_a_sound_job_gets_no_warning(images, tmp_path):
    assert (
        warnings_for(tmp_path, images, body=BODY + BATCH_NORM.format(""), test_iter=0, test_interval=1) == []
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "'Adam'", "momentum": None}, "beta1"),
        ({"max_iter": None}, "nothing will be trained"),
        ({"stepvalue": 5}, "stepvalue has no effect"),
        ({"test_iter": 0}, "test_interval is not set"),
        ({"test_iter": 2, "test_interval": 1}, "takes 16 samples from a set of 103"),
        ({"body": BODY.replace('top: "loss"', 'top: "loss" loss_weight: 0')}, "has no loss"),
        ({"body": BODY.replace('type: "msra"', "").replace('type: "xavier"', "")}, "weights start at 0"),
        ({"body": BODY + BATCH_NORM.format("use_global_stats: true")}, "no statistics were loaded"),
        ({"body": BODY + BATCH_NORM.format(""), "batch": 2}, "statistics of 2 sample(s)"),
        ({"body": BODY + 'mem_param { exclude_blob: "los" }'}, "no net has a blob 'los'"),
        ({"data": DATA.replace("128", "100", 1), "test_iter": 0, "test_interval": 1}, "mean_value differs"),
    ],
)
def test_warnings(fields, message, images, tmp_path):
    (warning,) = warnings_for(tmp_path, images, **fields)
    assert message in warning
