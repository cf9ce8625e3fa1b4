"""Says how far a pass over a source has come."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from caffepy import logs

T = TypeVar("T")

_LOG_EVERY = 1000


def with_progress(items: Iterable[T], total: int, unit: str = "files") -> Iterator[T]:
    """A bar on a terminal, and Caffe's lines elsewhere."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, "", total, console=Console(stderr=True), transient=True)
    else:
        every = _LOG_EVERY * 10 ** max(0, len(str(total)) - 4)
        for count, item in enumerate(items, 1):
            yield item
            if count % every == 0 and count < total:
                logs.info(f"Processed {count} {unit}.")
    logs.info(f"Processed {total} {unit}.")
