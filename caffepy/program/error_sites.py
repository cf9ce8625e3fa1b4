"""The places at which a kernel can fail, each with a number and the words for its failure."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from caffepy.program.ops import Stage

_RETIRED_PROGRAMS = 64


class ErrorSite(NamedTuple):
    explain: Callable[[int, int], str]  # from the value and the index
    stage: Stage


class ErrorSites(dict[int, ErrorSite]):
    def __init__(self) -> None:
        self.next = 1  # 0 means that nothing has failed.
        self._retired: deque[range] = deque()

    def add(self, site: ErrorSite) -> int:
        self[number := self.next] = site
        self.next += 1
        return number

    def retire(self, numbers: range) -> None:
        """For a program that will not run again. Its sites are kept a while, since failures are read late."""
        self._retired.append(numbers)
        if len(self._retired) > _RETIRED_PROGRAMS:
            for number in self._retired.popleft():
                del self[number]
