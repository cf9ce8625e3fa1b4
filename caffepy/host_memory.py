"""How much memory this process may use, within the limits of its container or its cluster job."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC, _GROUPS = Path("/proc"), Path("/sys/fs/cgroup")


class HostMemory(NamedTuple):
    total: int
    available: int


def host_memory() -> HostMemory:
    kilobytes = dict(re.findall(r"(\w+): +(\d+) kB", (_PROC / "meminfo").read_text()))
    total, available = 1024 * int(kilobytes["MemTotal"]), 1024 * int(kilobytes["MemAvailable"])
    for limit, held in _group_limits():
        total, available = min(total, limit), min(available, limit - held)
    return HostMemory(total, max(available, 0))


def _group_limits() -> Iterator[tuple[int, int]]:
    """The limit of each control group around this process, and its memory that cannot be reclaimed.

    Read by hand, since psutil and its like give the whole machine's figures."""
    with suppress(OSError):  # a kernel without control groups
        for controller, path in re.findall(r"(?m)^\d+:(|memory):/(.*)$", (_PROC / "self/cgroup").read_text()):
            for group in (Path(path), *Path(path).parents):
                folder = _GROUPS / controller / group
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limit = (folder / ("memory.limit_in_bytes" if controller else "memory.max")).read_text()
                    statistics = (folder / "memory.stat").read_text()
                    held = re.findall(r"(?m)^(?:anon|shmem|total_rss|total_shmem) (\d+)", statistics)
                    yield int(limit), sum(map(int, held))
