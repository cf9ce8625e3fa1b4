"""How far a run has come: a bar under the log on a terminal, and elsewhere a line in the log."""

import sys
from collections import deque
from datetime import timedelta
from time import monotonic
from typing import NamedTuple

from caffepy import logs

_SECONDS_BETWEEN_MOMENTS = 0.25
_WINDOW = 120  # Moments over which the speed is taken: half a minute or more.
_SECONDS_TO_FIRST_LINE, _SECONDS_BETWEEN_LINES = 10, 60


class _Moment(NamedTuple):
    time: float
    iteration: int
    data_wait: float


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class _Pace:
    def __init__(self, max_iter: int, images_per_step: int) -> None:
        self._max_iter, self._images_per_step = max_iter, images_per_step
        self._moments: deque[_Moment] = deque(maxlen=_WINDOW)

    def measure(self, iteration: int, data_wait: float) -> list[str] | None:
        """The speed, the wait and the time left, once they are known. None if it has just been asked."""
        now = _Moment(monotonic(), iteration, data_wait)
        if self._moments and now.time - self._moments[-1].time < _SECONDS_BETWEEN_MOMENTS:
            return None
        self._moments.append(now)
        then = self._moments[0]
        if now.iteration == then.iteration:
            return []
        seconds = now.time - then.time
        steps_per_second = (now.iteration - then.iteration) / seconds
        return [
            f"{steps_per_second * self._images_per_step:,.0f} images/s",
            f"data wait {(now.data_wait - then.data_wait) / seconds:.0%}",
            f"{timedelta(seconds=round((self._max_iter - iteration) / steps_per_second))} left",
        ]


class ProgressLines:
    """For a pipe, as mpirun gives its ranks, or a file. Caffe's log parsers find no word of theirs here."""

    def __init__(self, max_iter: int, images_per_step: int) -> None:
        self._max_iter, self._pace = max_iter, _Pace(max_iter, images_per_step)
        self._due = monotonic() + _SECONDS_TO_FIRST_LINE

    def update(self, iteration: int, loss: float | None, data_wait: float) -> None:
        if (pace := self._pace.measure(iteration, data_wait)) and (now := monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_LINES
            logs.info(f"Progress: {iteration}/{self._max_iter}, {', '.join(pace)}")


class ProgressBar:
    """Drawn a few times a second. Log lines scroll above it."""

    def __init__(self, start_iteration: int, max_iter: int, images_per_step: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._pace = _Pace(max_iter, images_per_step)
        self._loss: float | None = None
        self._progress = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.completed}/{task.total}  {task.description}"),
            console=Console(stderr=True, soft_wrap=True),
            auto_refresh=False,
            expand=True,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._progress.add_task("", completed=start_iteration, total=max_iter)
        logs.show(self._progress.start)
        logs.show(self._progress.console.show_cursor)  # A killed job could not bring it back.
        logs.catch_up()  # From now on, stderr is the bar's.

    def update(self, iteration: int, loss: float | None, data_wait: float) -> None:
        self._loss = self._loss if loss is None else loss
        if (pace := self._pace.measure(iteration, data_wait)) is None:
            return
        parts = pace if self._loss is None else [f"loss {self._loss:.4g}", *pace]
        text = "  ".join(parts)
        logs.show(
            lambda: self._progress.update(self._task, completed=iteration, description=text, refresh=True)
        )

    def close(self) -> None:
        logs.show(self._progress.stop)
        logs.catch_up()
