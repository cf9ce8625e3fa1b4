"""Compiled kernels and engine choices, kept on disk."""

import fcntl
import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from caffepy import files
from caffepy.errors import UserError


def cached(key: str, suffix: str, make: Callable[[], bytes]) -> bytes:
    """Of ranks that start together, one makes the value. A cache that cannot be written only costs time."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "caffepy" / "cuda"
    path = folder / (hashlib.sha256(key.encode()).hexdigest()[:24] + suffix)
    with suppress(OSError):
        return path.read_bytes()
    with ExitStack() as held:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(open(path.with_suffix(".lock"), "w")), fcntl.LOCK_EX)
            return path.read_bytes()
        value = make()
        with suppress(OSError, UserError), files.atomic_file(path) as file:
            file.write(value)
    return value
