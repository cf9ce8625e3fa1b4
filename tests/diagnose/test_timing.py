import json
import re

import pytest

from tests.support import cli
from tests.support.training import messages, saved_iterations, write_job


def averages(log):
    return {name: float(value) for name, value in re.findall(r"Average ([\w -]+): (\S+) ms", log)}


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_a_net_is_timed_layer_by_layer(phase, images, tmp_path):
    write_job(tmp_path, images)
    log = cli.run(
        "time", "--cpu", "-model", tmp_path / "net.prototxt", "-iterations", 3, "-phase", phase
    ).stderr
    layers = {(name, stage): float(ms) for name, stage, ms in re.findall(r"(\w+)\t(\w+): (\S+) ms", log)}
    assert layers["conv", "backward"] > 0 and layers["data", "backward"] == 0
    assert (("accuracy", "forward") in layers) == (phase == "TEST")
    backward = sum(ms for (_, stage), ms in layers.items() if stage == "backward")
    assert averages(log)["Backward pass"] == pytest.approx(backward, rel=1e-3)
    assert [line.split(":")[0] for line in messages(log)[-5:]] == [
        *("Average Forward pass", "Average Backward pass", "Average Forward-Backward", "Total Time"),
        "*** Benchmark ends ***",
    ]


def test_whole_steps_are_timed_and_traced_on_every_rank(images, tmp_path):
    solver, trace = write_job(tmp_path, images, comm_mode="LAYER_WISE", snapshot=1), tmp_path / "trace.json"
    log = cli.spawn("time", "--cpu", "--solver", solver, "--iterations", 3, "--trace", trace, ranks=2).stderr
    parts = ("Forward pass", "Backward pass", "Update", "Gradient wait")
    assert 0 < sum(averages(log)[part] for part in parts) <= averages(log)["Step"]
    events = json.loads(trace.read_text())["traceEvents"]
    for rank in (0, 1):
        names = [event["name"] for event in events if event["pid"] == rank]
        assert names.count("conv backward") == names.count("ReduceBucket of layer 'fc' transfer") == 3
    assert saved_iterations(tmp_path) == []
