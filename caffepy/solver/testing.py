"""Test passes, with their batches divided among the ranks."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from caffepy import comm, logs
from caffepy.comm.guard import Guard
from caffepy.errors import UserError
from caffepy.graph import Graph, build_graph
from caffepy.layer_types.data.streamed import read_good_samples_once
from caffepy.net import Net
from caffepy.program.ops import Host
from caffepy.solver.display import output_texts
from caffepy.solver.guarded import exchanges_inside_layers, forward_guarded
from caffepy.solver.scores import Mean, Scores


class Tester:
    def __init__(self, net: Net, batches: int, guard: Guard | None = None) -> None:
        """With 0 `batches`, a test takes every sample once."""
        self.graph = net.graph
        self.batches = batches
        self.remainder = 0  # samples in a short batch after those
        self._net, self._world = net, comm.world()
        self._guard = guard or Guard(self._world)
        compiled = net.compiled()
        # A sharded layer needs every rank, with or without a batch of its own.
        self._needs_all_ranks = exchanges_inside_layers(compiled.program)
        # A source that is Python code cannot be told where to read, so the first rank takes all batches.
        calls = (op for op in compiled.program.ops if isinstance(op, Host))
        reads_alone = any(not compiled.nodes[call.node].bottoms for call in calls)
        self._sharers = 1 if reads_alone else self._world.size
        self._covers_source = batches == 0
        self._last: Net | None = None
        if self._covers_source:
            read_good_samples_once(net.graph.data_layers)
            self.batches, self._batch_size, self.remainder, last = plan_whole_test(net.graph)
            self._last = last and last.start(net.runtime)
            self._mark_ends()

    def run(
        self,
        earlier_tests: int = 0,
        iteration: int = 0,
        on_batch: Callable[[int, Scores], None] = lambda batch, scores: None,
    ) -> Scores:
        """The means over the batches, on every rank. As in Caffe, a test goes on where the last one ended."""
        world = self._world
        first = 0 if self._covers_source else earlier_tests * self.batches
        mean = Mean()
        for start in range(0, self.batches, self._sharers):
            self._guard.agree()
            is_counted = world.rank < self._sharers and start + world.rank < self.batches
            if is_counted or self._needs_all_ranks:
                positions = [(first + start) * source.batch_size for source in self.graph.data_layers]
                scores = self._score(self._net, positions, first + start + world.rank, iteration)
                if scores and is_counted:
                    mean.add(scores, 1, self._counts(self._net))
                    on_batch(start + world.rank, scores)
        if self._last and (world.rank == 0 or self._needs_all_ranks):
            positions = [self.batches * self._batch_size] * len(self.graph.data_layers)
            scores = self._score(self._last, positions, self.batches, iteration)
            if scores and world.rank == 0:
                mean.add(scores, self.remainder / self._batch_size, self._counts(self._last))
                on_batch(self.batches, scores)
        self._guard.agree()
        scores = mean.over_ranks()
        return self._with_loss_of_outputs(scores) if self._covers_source else scores

    def try_out(self, iteration: int) -> None:
        """Finds what would fail in the first test or, in a resumed run, in its first batch.

        Python is not called, as what it does cannot be taken back."""
        if any(isinstance(op, Host) for op in self._net.compiled().program.ops):
            return
        sources = self.graph.data_layers
        epoch = max((-(-source.length // source.batch_size) for source in sources), default=1)
        batches = min(self.batches, epoch) if iteration == 0 else 1
        for start in range(0, max(batches, 1), self._world.size):
            self._score(self._net, [start * source.batch_size for source in sources], start, iteration)
            self._guard.agree()

    def close(self) -> None:
        if self._last:
            self._last.close()
        self._net.close()

    def _mark_ends(self) -> None:
        """Past its last batch a net then holds no shards, so the two nets stay within one `disk_mb`."""
        ranks, first = self._world.size, 0 if self._needs_all_ranks else self._world.rank
        own_batches = len(range(first, self.batches, self._sharers))
        for source in self.graph.data_layers:
            source.end = own_batches * self._batch_size * ranks
        for source in self._last.graph.data_layers if self._last else ():
            source.end = self.batches * self._batch_size + self.remainder * ranks

    def _counts(self, net: Net) -> dict[str, np.ndarray]:
        """A test of some batches has none: as in Caffe, it gives the mean of their means."""
        counts = net.graph.context.counts if self._covers_source else {}
        return {name: net.runtime.memory.read(count) for name, count in counts.items()}

    def _with_loss_of_outputs(self, scores: Scores) -> Scores:
        """Where counts have weighed the losses, their total follows."""
        losses = [top for node in self.graph.nodes for top in node.tops if top.loss_weight]
        if not (self.graph.context.counts and all(top in self.graph.outputs for top in losses)):
            return scores
        return scores._replace(loss=sum(top.loss_weight * scores.outputs[top.name].sum() for top in losses))

    def _score(self, net: Net, positions: list[int], batch: int, iteration: int) -> Scores | None:
        """Rank r takes the r-th batch from each data layer's position. None after a failure."""
        net.runtime.set_clock(batch, iteration)
        for source, position in zip(net.graph.data_layers, positions, strict=True):
            source.position = position
        forward_guarded(net, self._guard, exchanges=self._needs_all_ranks)
        return None if self._guard.error else Scores(net.loss(), net.outputs())


def log_test(tester: Tester) -> None:
    """Runs one test, with the log of Caffe's `test` command."""
    world, graph = comm.world(), tester.graph
    held: list[tuple[int, Scores]] = []

    def log_batch(batch: int, scores: Scores) -> None:
        for text in output_texts(graph, scores.outputs, weighted=False):
            logs.info(f"Batch {batch}, {text}")

    logs.info(f"Running for {tester.batches + bool(tester.remainder)} iterations.")
    loss, outputs = tester.run(
        on_batch=lambda *result: held.append(result) if world.size > 1 else log_batch(*result)
    )
    for batch, scores in sorted(chain.from_iterable(world.allgather_object(held))):
        log_batch(batch, scores)
    logs.info(f"Loss: {loss:g}")
    for text in output_texts(graph, outputs):
        logs.info(text)


class WholeTest(NamedTuple):
    batches: int
    batch_size: int
    remainder: int  # samples in a short batch after those
    last: Net | None  # for that batch


def plan_whole_test(graph: Graph) -> WholeTest:
    """Of a test that takes every sample once."""
    samples, batch_size = _extent(graph)
    batches, remainder = divmod(samples, batch_size)
    return WholeTest(
        batches, batch_size, remainder, _with_batch_size(graph, remainder) if remainder else None
    )


def _extent(graph: Graph) -> tuple[int, int]:
    """The samples of the net's data, and its batch size."""
    extents = {(source.length, source.batch_size) for source in graph.data_layers if source.length}
    if len(extents) != 1:
        problem = (
            "data layers that differ in length or batch_size" if extents else "no data layer to count them"
        )
        raise UserError(
            f"cannot test every sample once: net '{graph.spec.name}' has {problem}. "
            "Give a number of batches in test_iter or --iterations."
        )
    return extents.pop()


def _with_batch_size(graph: Graph, size: int) -> Net:
    try:
        return Net(
            build_graph(graph.spec, graph.spec.state, graph.context.job, previous=graph, batch_size=size)
        )
    except UserError as error:
        raise UserError(
            f"{error}\nThis is in the last test batch, of {size} samples; "
            "choose a batch_size that divides the data."
        ) from None
