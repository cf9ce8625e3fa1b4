"""How many compute threads a rank should run."""

import math
import os
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from caffepy.errors import UserError


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))


def thread_count(neighbours: Sequence[frozenset[int]]) -> int:
    """OMP_NUM_THREADS, or this rank's share of a host whose ranks may run on the `neighbours` cores."""
    wanted = _count_in("OMP_NUM_THREADS") or fair_share(usable_cores(), neighbours, _container_quota())
    return min(wanted, _count_in("OMP_THREAD_LIMIT") or wanted)


def _count_in(variable: str) -> int | None:
    text = os.environ.get(variable, "").split(",")[0].strip()
    if text and (not text.isdecimal() or int(text) == 0):
        raise UserError(f"{variable} is '{text}'; set it to a whole number above 0, or unset it.")
    return int(text) if text else None


def fair_share(mine: frozenset[int], neighbours: Sequence[frozenset[int]], quota: float = math.inf) -> int:
    """Each core is divided among the ranks that may use it, so a bound rank keeps all of its own."""
    share = sum(Fraction(1, max(1, sum(core in cores for cores in neighbours))) for core in mine)
    return max(1, int(min(share, quota / len(neighbours))))


def _container_quota() -> float:
    """The cores' worth of time that the control group allows."""
    try:
        limit, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return int(limit) / int(period)
    except (OSError, ValueError):
        return math.inf
