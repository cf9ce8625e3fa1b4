"""Writing that must not hold training up, to a pipe that nobody reads or a disk that hangs."""

import queue
import threading
from collections.abc import Callable

_MOST_WAITING = 100_000


class SideOutput:
    """Makes writes in order, on a thread of its own. What does not fit its queue is dropped."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._writes: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._progress = threading.Condition()
        self._submitted = self._done = 0
        # An executor would not do: Python joins its threads at exit, even blocked ones.
        threading.Thread(target=self._work, name="side output", daemon=True).start()

    @property
    def is_behind(self) -> bool:
        return self._done < self._submitted

    def submit(self, write: Callable[[], object]) -> bool:
        """Never waits. False if the write was dropped."""
        with self._progress:
            if has_room := self._submitted - self._done < _MOST_WAITING:
                self._submitted += 1
                self._writes.put(write)
        return has_room

    def wait(self, seconds: float) -> bool:
        """False if some writes are still to be made after that long."""
        with self._progress:
            return self._progress.wait_for(lambda: not self.is_behind, seconds)

    def close(self) -> None:
        self._writes.put(None)

    def _work(self) -> None:
        while write := self._writes.get():
            try:
                write()
            except Exception as error:
                self._on_failure(error)
            with self._progress:
                self._done += 1
                self._progress.notify_all()
