"""Everything that follows a training run besides the log."""

from collections.abc import Mapping
from contextlib import ExitStack, closing

from caffepy.report.metrics import MetricsFile, TensorBoard
from caffepy.report.progress import ProgressBar, on_terminal
from caffepy.schema import pb


class Monitor(ExitStack):
    """The progress bar, `metrics_file` and `tensorboard_dir` of one run. Only the first rank has one."""

    def __init__(self, solver: pb.SolverParameter, start_iteration: int, images_per_step: int) -> None:
        super().__init__()
        self._records: list[MetricsFile | TensorBoard] = []
        self._bar = None
        if solver.metrics_file:
            self._records.append(self.enter_context(closing(MetricsFile(solver.metrics_file))))
        if solver.tensorboard_dir:
            board = TensorBoard(solver.tensorboard_dir, start_iteration)
            self._records.append(self.enter_context(closing(board)))
        if on_terminal():
            bar = ProgressBar(start_iteration, solver.max_iter, images_per_step)
            self._bar = self.enter_context(closing(bar))

    def step(self, iteration: int, loss: float | None, data_wait: float) -> None:
        """Notes that `iteration` updates are done, with `data_wait` seconds spent waiting for data so far."""
        if self._bar:
            self._bar.update(iteration, loss, data_wait)

    def record(self, iteration: int, scope: str, values: Mapping[str, float]) -> None:
        """Keeps displayed values. The scope is "train", "test" or "verification/<name>"."""
        for record in self._records:
            record.write(iteration, scope, values)
