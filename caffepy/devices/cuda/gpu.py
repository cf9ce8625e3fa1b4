"""What all the nets of a process share of one GPU. Any thread may use it."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from caffepy.devices.cuda.discovery import Card
from caffepy.errors import UserError


class Gpu:
    def __init__(self, cuda: Any, card: Card) -> None:
        self.cuda = cuda
        self.runtime = cuda.runtime
        self.card = card
        # Held while a graph is captured, and around each call that may wait for the whole GPU. Such a
        # call breaks a capture, in whichever thread it is made.
        self.capture_lock = threading.RLock()
        self.this_thread = threading.local()
        self._retired: list[Callable[[], None]] = []
        try:
            self.make_current()  # from CUDA 12 on, this also opens it
        except self.runtime.CUDARuntimeError as error:
            raise UserError(
                f"GPU {card.id} cannot be opened ({error}); see in nvidia-smi whether another process has it"
            ) from None

    def make_current(self) -> None:
        """CUDA keeps a current GPU for each thread."""
        self.runtime.setDevice(self.card.id)

    def retire_with(self, owner: object, release: Callable[[], None]) -> None:
        """Calls `release` once `owner` is gone and the GPU is idle. The garbage collector may
        strike in the middle of a graph capture, so it must not call CUDA itself."""
        weakref.finalize(owner, self._retired.append, release).atexit = False

    @property
    def has_retired(self) -> bool:
        return bool(self._retired)

    def release_retired(self) -> None:
        with self.capture_lock:
            due = [self._retired.pop() for _ in range(len(self._retired))]
            self.runtime.deviceSynchronize()
            for release in due:
                release()
