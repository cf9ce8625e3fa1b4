"""Keeps a net's folded weights in step with its own, which a script may write at any time."""

from collections.abc import Set

from caffepy.net.folding import Folding
from caffepy.program import Buffer, Trace
from caffepy.runtime import Executable, Runtime


class Refolding(Folding):
    def __init__(self) -> None:
        super().__init__()
        self._sources: set[Buffer] = set()
        self._chains = 0  # that the executable computes
        self._executable: Executable | None = None
        self._is_stale = False

    def refresh(self, runtime: Runtime) -> None:
        """Before a program of a rewritten graph runs."""
        if len(self.folded) > self._chains:
            self.compute(t := Trace(runtime.job))
            self._executable, self._chains, self._is_stale = runtime.load(t.program()), len(self.folded), True
            self._sources = {x.buffer for read in self.folded for x in read}
            runtime.memory.watchers.add(self)
        if self._is_stale and self._executable:
            self._executable.run()
            self._is_stale = False

    def before_overwriting(self, buffers: Set[Buffer]) -> None:
        self._is_stale |= not self._sources.isdisjoint(buffers)
