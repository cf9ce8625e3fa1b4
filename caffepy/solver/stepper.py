"""Runs training iterations, and keeps the ranks agreed on requests and failures.

No step waits for the device or for a message of its own. The host reads what a step reported one step
later, and what it has to tell the other ranks rides in the last bucket of gradients.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from caffepy import comm
from caffepy.errors import UserError
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.program.ops import Stage
from caffepy.runtime import Executable, Runtime
from caffepy.solver.diagnosis import first_in_live_net, first_non_finite
from caffepy.solver.fallback import allow_going_live
from caffepy.solver.live import LiveStep
from caffepy.solver.rates import RateSchedule
from caffepy.solver.signals import Requests
from caffepy.solver.training import Training

# A failure is seen a step late, sent with the next step, and heard a step after that.
_STEPS_TO_AGREE = 4


class _Failure(NamedTuple):
    iteration: int
    rank: int
    message: str


class Stepper:
    def __init__(self, training: Training, runtime: Runtime) -> None:
        self.iteration = 0
        self.rate = 0.0
        self.outputs: dict[str, np.ndarray] = {}  # of this rank, when last kept
        self.seconds_waited_for_data = 0.0
        self.schedule = RateSchedule(training.param)
        self.requests = Requests()  # made of this rank
        self.live: LiveStep | None = None  # once set, it takes the place of the compiled passes
        self._training, self._runtime = training, runtime
        self._graph, self._step = training.graph, training.step
        self._sources = training.graph.data_layers
        self._world = comm.world()
        loaded = {traced.program: runtime.load(traced.program) for traced in self._step.passes}
        self.passes = [loaded[traced.program] for traced in self._step.passes]
        self._starts: deque[tuple[int, list[int]]] = deque(maxlen=_STEPS_TO_AGREE)
        self._failure: _Failure | None = None
        self._sent = [False] * self._step.requests.size
        self._in_flight: Callable[[], np.ndarray] | None = None

    def advance(
        self, run: Callable[[Executable], None] | None = None, *, keep_outputs: bool = False
    ) -> Requests:
        """Makes one update, through `run` if given. Gives the requests that all ranks are to serve now."""
        self._world.activity.task, self._world.activity.iteration = "training", self.iteration
        self._starts.append((self.iteration, [source.position for source in self._sources]))
        self.rate = self.schedule.rate(self.iteration)
        updater = self._step.updater
        self._runtime.memory.write(updater.rates, updater.rates_at(self.iteration, self.rate))
        self._send_requests()
        if not self.live:
            self._run_compiled(run)
        if self.live:
            self.live.run(self._feed)
        self._note_failure(self._runtime.poll_errors, self.iteration - 1)
        self.iteration += 1
        stop, snapshot, failed = self._receive_requests()
        if failed:
            self._raise_failure()
        if keep_outputs:
            self.outputs = self.live.net.outputs() if self.live else self._compiled_outputs()
        for layer in self._graph.layers:
            layer.after_step(self._runtime, self.iteration)
        return Requests(stop, snapshot)

    def forward(self) -> float:
        """This rank's loss on the next batch, with no update."""
        self._feed(0)
        if not self.live:
            executable = self.passes[0]
            ops = executable.program.ops
            try:
                executable.run(0, next((i for i, op in enumerate(ops) if op.stage != Stage.FORWARD), None))
                return float(executable.read(self._step.passes[0].loss))
            except ShapesChanged as change:
                allow_going_live(change, executable.program)
                self.live = LiveStep(self._training, self._runtime)
        self.live.net.forward()
        return self.live.net.loss()

    def check(self) -> None:
        """Waits for the device. If any rank has failed by now, all raise."""
        self._note_failure(self._runtime.check_errors, self.iteration - 1)
        failed = np.array([self._failure is not None], np.int32)
        self._world.allreduce(failed, "max")
        if failed[0]:
            self._raise_failure()

    def _run_compiled(self, run: Callable[[Executable], None] | None) -> None:
        """If a layer changes shape, goes back to the start of the iteration and sets `live`."""
        for index, executable in enumerate(self.passes):
            self._feed(index)
            try:
                (run or Executable.run)(executable)
            except ShapesChanged as change:
                if run:
                    raise
                allow_going_live(change, *(each.program for each in self.passes[: index + 1]))
                self._rewind(self._starts[-1][1])
                self.live = LiveStep(self._training, self._runtime)
                return

    def _compiled_outputs(self) -> dict[str, np.ndarray]:
        blobs = self._step.passes[-1].blobs
        return {value.name: self.passes[-1].read(blobs[value.name]) for value in self._graph.outputs}

    def _rewind(self, positions: list[int]) -> None:
        for source, position in zip(self._sources, positions, strict=True):
            source.position = position

    def _feed(self, index: int) -> None:
        self._runtime.set_clock(self.iteration * len(self.passes) + index, self.iteration)
        start = time.perf_counter()
        for source in self._sources:
            source.feed(self._runtime)
        self.seconds_waited_for_data += time.perf_counter() - start

    def _take_own_requests(self) -> list[bool]:
        if snapshot := self.requests.snapshot:
            self.requests.snapshot = False
        return [self.requests.stop, snapshot, self._failure is not None]

    def _send_requests(self) -> None:
        if self._world.size > 1:
            own = self._take_own_requests()
            if own != self._sent[: len(own)]:
                self._sent[: len(own)] = own
                self._runtime.memory.write(self._step.requests, self._sent)

    def _receive_requests(self) -> list[bool]:
        if self._world.size == 1:
            return self._take_own_requests()
        sums, earlier = self._step.layout.requests, self._in_flight
        self._in_flight = self._runtime.device.download_later(self._runtime.memory.address(sums), sums.nbytes)
        stop, snapshot, failed, *_ = earlier().view(sums.dtype) if earlier else np.zeros(sums.size)
        return [bool(stop), bool(snapshot), bool(failed)]

    def _note_failure(self, look: Callable[[], None], iteration: int) -> None:
        try:
            look()
        except UserError as error:
            self._failure = self._failure or _Failure(iteration, self._world.rank, str(error))

    def _raise_failure(self) -> NoReturn:
        failures = sorted(filter(None, self._world.allgather_object(self._failure)))
        first = failures[0]
        is_common = [failure[::2] for failure in failures] == [first[::2]] * self._world.size
        place = f"at iteration {first.iteration}" + f" on rank {first.rank}" * (not is_common)
        raise UserError(f"Training failed {place}: {first.message}.{self._diagnose(first.iteration)}")

    def _diagnose(self, iteration: int) -> str:
        """Runs the failed step again, layer by layer. Updates stopped at the failure, so the weights are
        those that it met: all of them if the loss failed, and those below it if a gradient did."""
        if iteration not in (starts := dict(self._starts)):
            return ""
        self.iteration = iteration
        self._rewind(starts[iteration])
        for index, executable in enumerate(self.passes):
            self._feed(index)
            own = (
                first_in_live_net(self.live.net)
                if self.live
                else first_non_finite(executable, self._runtime.memory)
            )
            if findings := list(filter(None, self._world.allgather_object(own))):
                return f" When the step is run again, its first NaN or infinity is in {min(findings).place}."
        return ""
