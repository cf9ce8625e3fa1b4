import io
import json
import re
import struct
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

from caffepy.report import Monitor, progress
from caffepy.report.curves import read_curves
from caffepy.schema import pb
from tests.support.training import messages

ODD_NAME = 'top-1 "$a$" <b>\n'


def test_metrics_file_is_json_and_survives_a_kill(tmp_path):
    path = tmp_path / "run" / "metrics.jsonl"
    solver = pb.SolverParameter(metrics_file=str(path))
    with Monitor(solver, 0, 1) as monitor:
        monitor.record(0, "train", {"loss": 2.5, ODD_NAME: float("nan")})
        monitor.record(10, "train", {"loss": 2.0})
    first = json.loads(path.read_text().splitlines()[0])
    assert (first["iteration"], first["scope"], first["values"]) == (
        0,
        "train",
        {"loss": 2.5, ODD_NAME: None},
    )

    with path.open("a") as file:
        file.write('{"iteration": 20, "ti')
    with Monitor(solver, 10, 1) as monitor:
        monitor.record(10, "train", {"loss": 1.5})
    assert dict(zip(*read_curves(str(path))["train", "loss"], strict=True)) == {0: 2.5, 10: 1.5}


def test_tensorboard_scalars(tmp_path):
    with Monitor(pb.SolverParameter(tensorboard_dir=str(tmp_path)), 0, 1) as monitor:
        monitor.record(7, "test", {ODD_NAME: 0.5})
    (file,) = tmp_path.iterdir()
    content, scalars = file.read_bytes(), []
    while content:  # Each record: length, checksum, event, checksum.
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        scalars += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    assert scalars == [(7, f"test/{ODD_NAME}", 0.5)]


@pytest.mark.parametrize("field", ["metrics_file", "tensorboard_dir"])
def test_a_destination_that_fails_is_warned_of_once(tmp_path, field, capsys):
    (tmp_path / "file").touch()
    with Monitor(pb.SolverParameter(**{field: str(tmp_path / "file" / "below")}), 0, 1) as monitor:
        for iteration in range(3):
            monitor.record(iteration, "train", {"loss": 1})
    assert capsys.readouterr().err.count(f"{field}: cannot write") == 1


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_shows_on_a_terminal_only(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with Monitor(pb.SolverParameter(max_iter=1000), 0, images_per_step=64) as monitor:
        for seconds, iteration, loss, waited in [(50.0, 1, 0.25, 3.0), (52.0, 101, None, 3.5)]:
            monkeypatch.setattr(progress, "monotonic", lambda seconds=seconds: seconds)
            monitor.step(iteration, loss, waited)
        sys.stderr.write("[bold]a log line\n")
    shown = re.sub(r"\x1b\[[?\d;]*\w", "", screen.getvalue())
    assert "[bold]a log line\n" in shown
    assert ("101/1000  loss 0.25  3,200 images/s  data wait 25%  0:00:18 left" in shown) == terminal


def test_a_pipe_gets_the_time_left_once_a_minute(monkeypatch, capsys):
    seconds = 0
    monkeypatch.setattr(progress, "monotonic", lambda: seconds)
    with Monitor(pb.SolverParameter(max_iter=1000), 0, images_per_step=64) as monitor:
        for seconds in range(1, 100):
            monitor.step(2 * seconds, None, seconds / 4)
    assert messages(capsys.readouterr().err) == [
        "Progress: 20/1000, 128 images/s, data wait 25%, 0:08:10 left",
        "Progress: 140/1000, 128 images/s, data wait 25%, 0:07:10 left",
    ]
