"""Reads the curves of a run back from a log, ours or Caffe's, or from a metrics file."""

import json
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffepy import logs
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.text import decoded, streamed


class Curve(NamedTuple):
    iterations: NDArray[np.float64]  # ascending
    values: NDArray[np.float64]


Curves = dict[tuple[str, str], Curve]  # by scope and name
_Point = tuple[str, str, float, float]

_NUMBER = r"([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))"
_ITERATION = re.compile(rf"Iteration (\d{{1,18}})(?:.*?, (loss|lr) = {_NUMBER}|, Testing net \(#(\d+)\))?")
_OUTPUT = re.compile(rf"(Train|Test) net output #\d+: (.+?) = {_NUMBER}")
_VERIFICATION = re.compile(rf"Verification of (.+) at iteration (\d{{1,18}}): accuracy = {_NUMBER}")


def read_curves(path: str) -> Curves:
    """Where a resumed run repeats an iteration, its value replaces the earlier one."""
    curves: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
    with open_input(path) as file:
        lines = streamed(file)
        first = next(lines, "")
        whole = chain([first], lines)
        for scope, name, iteration, value in (
            _from_json(whole, path) if first[:1] == "{" else _from_log(whole)
        ):
            points = curves[scope, name]
            if points and points[-2] == iteration:
                del points[-2:]
            points.extend((iteration, value))
    if not curves:
        raise UserError(
            f"{path}: holds no training values; give a metrics_file or the log of a solver that sets "
            "display, kept with 2> train.log"
        )
    return {(decoded(scope), decoded(name)): _latest(points) for (scope, name), points in curves.items()}


def _latest(points: "array[float]") -> Curve:
    """`points` holds iterations and values in turn."""
    iterations, values = np.frombuffer(points).reshape(-1, 2)[::-1].T
    iterations, places = np.unique(iterations, return_index=True)
    return Curve(iterations, values[places])


def _from_json(lines: Iterable[str], path: str) -> Iterator[_Point]:
    has_warned = False
    for place, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            for name, value in record["values"].items():
                number = math.nan if value is None else float(value)
                yield str(record["scope"]), name, float(record["iteration"]), number
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
            if line.strip() and not has_warned:
                logs.warning(f"{path}:{place}: broken lines, such as a killed run leaves, are left out")
                has_warned = True


def _from_log(lines: Iterable[str]) -> Iterator[_Point]:
    iteration, test_scope, iteration_of_total = 0, "test", None
    sums: dict[tuple[str, str], tuple[float, int]] = {}  # and counts, of the present block's outputs
    for line in lines:
        if match := _OUTPUT.search(line):
            key = ("train" if match[1] == "Train" else test_scope, match[2])
            total, count = sums.get(key, (0.0, 0))
            sums[key] = total, count = total + float(match[3]), count + 1
            # The displayed loss is the smoothed total, which says more than a blob of the same name.
            if key != ("train", "loss") or iteration != iteration_of_total:
                yield *key, iteration, total / count
        elif match := _VERIFICATION.search(line):
            yield f"verification/{match[1]}", "accuracy", int(match[2]), float(match[3])
        elif match := _ITERATION.search(line):
            iteration, sums = int(match[1]), {}
            if match[2]:
                yield "train", match[2], iteration, float(match[3])
            if match[2] == "loss":
                iteration_of_total = iteration
            if match[4]:
                test_scope = "test" if match[4] == "0" else f"test{match[4]}"
