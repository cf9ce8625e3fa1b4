"""What is refused or warned of before the first step."""

import pytest

from tests.support import cli
from tests.support.training import messages, write_job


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
