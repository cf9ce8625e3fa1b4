"""The thread on which buckets are reduced while the backward pass goes on."""

import queue
import threading
from collections.abc import Callable


class Background:
    """Runs calls in order. An executor would not do: Python joins its threads at exit, even blocked ones."""

    def __init__(self) -> None:
        self._calls: queue.Queue[Callable[[], None]] = queue.Queue()
        self._error: Exception | None = None
        threading.Thread(target=self._work, name="buckets", daemon=True).start()

    def submit(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def join(self) -> None:
        """Waits for every call submitted, and raises the first one's failure."""
        self._calls.join()
        if self._error:
            raise self._error

    def _work(self) -> None:
        while True:
            call = self._calls.get()
            try:
                if self._error is None:
                    call()
            except Exception as error:
                self._error = error
            self._calls.task_done()
