"""Follows the metric of `snapshot_best` from test to test."""

import math
from collections.abc import Iterable, Mapping, Sequence

from caffepy import comm, logs
from caffepy.errors import UserError, suggest
from caffepy.graph import Graph
from caffepy.net.loading import listed
from caffepy.schema import pb, where


def scope_of_test(number: int) -> str:
    return f"test{number or ''}"


class BestSoFar:
    def __init__(self, param: pb.SolverParameter, tests: Sequence[Graph], verified: Iterable[str]) -> None:
        """`verified` are the metrics that the verifications give."""
        self.record = pb.BestScore(metric=param.snapshot_best)  # with no value before the first test
        is_loss = dict.fromkeys(verified, False)
        for number, graph in enumerate(tests):
            for output in (each for each in graph.outputs if math.prod(each.shape) == 1):
                is_loss[f"{scope_of_test(number)}/{output.name}"] = output.loss_weight > 0
        metric, place = param.snapshot_best, where(param, "snapshot_best") or "solver"
        if metric and not (is_loss and param.test_interval):
            raise UserError(f"{place}: snapshot_best needs test_interval, and test_iter or verification")
        if metric and metric not in is_loss:
            raise UserError(
                f"{place}: snapshot_best '{metric}' is not measured; choose from {listed(is_loss, 12)}."
                f"{suggest(metric, is_loss)}"
            )
        self._sign = -1 if is_loss.get(metric) else 1

    def is_beaten_by(self, iteration: int, metrics: Mapping[str, float]) -> bool:
        """Called by all ranks after a test. If so, that test's value is the best from now on."""
        record = self.record
        if not record.metric:
            return False
        value = comm.world().broadcast_object(metrics.get(record.metric, math.nan))
        is_better = not record.HasField("value") or self._sign * value > self._sign * record.value
        # A resumed run repeats the test at which it stopped, perhaps while that snapshot was being written.
        is_repeated = (iteration, value) == (record.iter, record.value)
        if not (math.isfinite(value) and (is_better or is_repeated)):
            return False
        record.iter, record.value = iteration, value
        logs.info(f"Best {record.metric} so far: {value:g}, at iteration {iteration}")
        return True

    def restore(self, saved: pb.BestScore) -> None:
        """The best by another metric counts for nothing."""
        metric = self.record.metric
        self.record = pb.BestScore(metric=metric)
        if saved.metric == metric:
            self.record.CopyFrom(saved)
