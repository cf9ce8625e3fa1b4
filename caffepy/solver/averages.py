"""The moving average of the weights that `ema_decay` asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from caffepy import comm
from caffepy.graph import Graph
from caffepy.graph.gradients import learned_parameters
from caffepy.layer_types import Parameter
from caffepy.program import Program, Tensor, Trace
from caffepy.program.ops import Stage
from caffepy.runtime import Executable, Runtime
from caffepy.solver.undo import as_words
from caffepy.solver.updates import state_like

_PIECE = 1 << 22  # values at a time, so that a large head needs little scratch memory


class Averages:
    """Of the learned weights and of batch statistics. With a `decay` of 0 there are none."""

    def __init__(self, graph: Graph, decay: float) -> None:
        self.has_moved = False  # Until then they follow the weights, which a script may still replace.
        self._job, self._decay = graph.context.job, decay
        normalisers = [layer for layer in graph.layers if layer.uses_batch_statistics] if decay else []
        owners = (each.owner for layer in normalisers for each in layer.parameters)
        self._statistics = [each for each in dict.fromkeys(owners) if each.is_statistic]
        self._learned = list(learned_parameters(graph)) if decay else []
        self.tensors = {each: state_like(each, "average") for each in (*self._learned, *self._statistics)}
        self._executables: dict[Program, Executable] = {}

    @cached_property
    def update(self) -> Program:
        """Runs after each step. Like the step's own updates, it changes nothing once one has failed."""
        t = self._trace()
        for weights, average in self._pieces(list(self.tensors)):
            moved = t.like(average)
            t.kernel("combine", moved.size, x=weights, z=average, y=moved, a=1 - self._decay, b=self._decay)
            words = as_words(moved)
            t.kernel("keep", words.size, words=words, copy=as_words(average), errors=self._job.errors)
        return Program(t.ops)

    def catch_up(self, runtime: Runtime) -> None:
        """Before they are read. A run's averages start as its first weights."""
        if self.tensors and not self.has_moved:
            self._run(runtime, self._start)

    @contextmanager
    def in_place_of_the_weights(self, runtime: Runtime) -> Iterator[None]:
        """Entered by all ranks. All nets that share the weights see the averages meanwhile."""
        if not self.has_moved:
            yield
            return
        # Statistics are copied and not swapped: ranks may differ in them, and a test may move them.
        own = {each: runtime.memory.read(each.data) for each in self._statistics}
        averaged = [runtime.memory.read(self.tensors[each]) for each in own]
        for each, values in zip(own, comm.world().broadcast_object(averaged), strict=True):
            runtime.memory.write(each.data, values)
        self._run(runtime, self._swap)
        try:
            yield
        finally:
            self._run(runtime, self._swap)
            for each, values in own.items():
                runtime.memory.write(each.data, values)

    @cached_property
    def _start(self) -> Program:
        t = self._trace()
        for weights, average in self._pieces(list(self.tensors)):
            t.copy(weights, average)
        return Program(t.ops)

    @cached_property
    def _swap(self) -> Program:
        t = self._trace()
        for weights, average in self._pieces(self._learned):
            held = t.copy(weights, t.like(weights))
            t.copy(average, weights)
            t.copy(held, average)
        return Program(t.ops)

    def _pieces(self, parameters: list[Parameter]) -> Iterator[tuple[Tensor, Tensor]]:
        """Of the weights, each with the same piece of their average."""
        for parameter in parameters:
            size = parameter.data.size
            weights, average = parameter.data.view(size), self.tensors[parameter].view(size)
            for start in range(0, size, _PIECE):
                length = min(_PIECE, size - start)
                yield weights.narrow(0, start, length), average.narrow(0, start, length)

    def _trace(self) -> Trace:
        t = Trace(self._job)
        t.stage = Stage.UPDATE
        return t

    def _run(self, runtime: Runtime, program: Program) -> None:
        if program not in self._executables:
            self._executables[program] = runtime.load(program)
        self._executables[program].run()
