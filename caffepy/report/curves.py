"""Reads the curves of a run back from a log, ours or Caffe's, or from a metrics file."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from caffepy.errors import UserError
from caffepy.files import read_text

# (scope, name) -> iteration -> value
Curves = dict[tuple[str, str], dict[int, float]]
_Point = tuple[str, str, int, float]

_NUMBER = r"([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))"
_ITERATION = re.compile(rf"Iteration (\d+)(?:.*?, (loss|lr) = {_NUMBER}|, Testing net \(#(\d+)\))?")
_OUTPUT = re.compile(rf"(Train|Test) net output #\d+: (.+?) = {_NUMBER}")
_VERIFICATION = re.compile(rf"Verification of (.+) at iteration (\d+): accuracy = {_NUMBER}")


def read_curves(path: str) -> Curves:
    """Where a resumed run repeats an iteration, its value replaces the earlier one."""
    text = read_text(path)
    lines = text.splitlines()
    curves: Curves = defaultdict(dict)
    for scope, name, iteration, value in _from_json(lines) if text.startswith("{") else _from_log(lines):
        curves[scope, name][iteration] = value
    if not curves:
        raise UserError(
            f"{path}: holds no training values; give a metrics_file or the log of a solver that sets "
            "display, kept with 2> train.log"
        )
    return {key: dict(sorted(points.items())) for key, points in curves.items()}


def _from_json(lines: Iterable[str]) -> Iterator[_Point]:
    for line in lines:
        try:
            record = json.loads(line)
            for name, value in record["values"].items():
                number = math.nan if value is None else float(value)
                yield str(record["scope"]), name, int(record["iteration"]), number
        except (ValueError, KeyError, TypeError, AttributeError):
            continue  # A killed run leaves half a line.


def _from_log(lines: Iterable[str]) -> Iterator[_Point]:
    iteration, test_scope = 0, "test"
    totals: set[int] = set()
    outputs: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    block: dict[tuple[str, str, int], list[float]] = {}
    for line in lines:
        if match := _OUTPUT.search(line):
            key = ("train" if match[1] == "Train" else test_scope, match[2], iteration)
            outputs[key] = block.setdefault(key, [])
            outputs[key].append(float(match[3]))
        elif match := _VERIFICATION.search(line):
            yield f"verification/{match[1]}", "accuracy", int(match[2]), float(match[3])
        elif match := _ITERATION.search(line):
            iteration, block = int(match[1]), {}
            if match[2]:
                yield "train", match[2], iteration, float(match[3])
            if match[2] == "loss":
                totals.add(iteration)
            if match[4]:
                test_scope = "test" if match[4] == "0" else f"test{match[4]}"
    for (scope, name, at), values in outputs.items():
        # The displayed loss is the smoothed total, which says more than a blob of the same name.
        if (scope, name) != ("train", "loss") or at not in totals:
            yield scope, name, at, sum(values) / len(values)
