"""Everything that follows a training run besides the log. None of it can end the run, or hold it up."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial

from caffepy import logs
from caffepy.report.metrics import Entry, MetricsFile, TensorBoard
from caffepy.report.progress import ProgressBar, ProgressLines, on_terminal
from caffepy.schema import pb
from caffepy.side_output import SideOutput

_SECONDS_TO_FINISH = 5.0


class Monitor(ExitStack):
    """The progress, `metrics_file` and `tensorboard_dir` of one run. Only the first rank has one."""

    def __init__(self, solver: pb.SolverParameter, start_iteration: int, images_per_step: int) -> None:
        super().__init__()
        writers: dict[str, Callable[[str], MetricsFile | TensorBoard]] = {
            "metrics_file": MetricsFile,
            "tensorboard_dir": partial(TensorBoard, start_iteration=start_iteration),
        }
        self._records = [
            self.enter_context(closing(_Record(field, path, writer)))
            for field, writer in writers.items()
            if (path := getattr(solver, field))
        ]
        self._progress: ProgressBar | ProgressLines
        if on_terminal():
            bar = ProgressBar(start_iteration, solver.max_iter, images_per_step)
            self._progress = self.enter_context(closing(bar))
        else:
            self._progress = ProgressLines(solver.max_iter, images_per_step)

    def step(self, iteration: int, loss: float | None, data_wait: float) -> None:
        """Notes that `iteration` updates are done, with `data_wait` seconds spent waiting for data so far."""
        self._progress.update(iteration, loss, data_wait)

    def record(self, iteration: int, scope: str, values: Mapping[str, float]) -> None:
        """Keeps displayed values. The scope is "train", "test" or "verification/<name>"."""
        for record in self._records:
            record.add(Entry(iteration, time.time(), scope, values))


class _Record:
    """Writes in the background. After a failure it warns, and tries again with each entry in silence."""

    def __init__(self, field: str, path: str, writer: Callable[[str], MetricsFile | TensorBoard]) -> None:
        self._field, self._path, self._make_writer = field, path, writer
        self._writer: MetricsFile | TensorBoard | None = None
        self._has_warned = False
        self._aside = SideOutput(lambda error: self._warn(getattr(error, "strerror", None) or str(error)))
        self._aside.submit(self._opened)

    def add(self, entry: Entry) -> None:
        if not self._aside.submit(lambda: self._opened().write(entry)):
            self._warn("it does not answer")

    def close(self) -> None:
        self._aside.submit(lambda: self._writer and self._writer.close())
        self._aside.close()
        if not self._aside.wait(_SECONDS_TO_FINISH):
            self._warn("it does not answer")

    def _opened(self) -> MetricsFile | TensorBoard:
        self._writer = self._writer or self._make_writer(self._path)
        return self._writer

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logs.warning(f"{self._field}: cannot write {self._path}: {reason}; training goes on without it")
