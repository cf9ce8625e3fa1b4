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
from caffepy.net.net import Execute
from caffepy.runtime import Executable, Runtime
from caffepy.solver.diagnosis import Finding, non_finite_values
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
        self.seconds_waited_for_data = 0.0
        self.schedule = RateSchedule(training.param)
        self.requests = Requests()  # made of this rank
        # Called before a step's first pass, and between its last pass and the update.
        self.on_start: list[Callable[[], None]] = []
        self.on_gradients_ready: list[Callable[[], None]] = []
        self._runtime, self._net, self._step = runtime, training.net, training.step
        self._passes = range(training.param.iter_size)
        self._sources = training.graph.data_layers
        self._world = comm.world()
        self._starts: deque[tuple[int, list[int]]] = deque(maxlen=_STEPS_TO_AGREE)
        self._failure: _Failure | None = None
        self._sent = [False] * self._step.requests.size
        self._in_flight: Callable[[], np.ndarray] | None = None

    def advance(self, execute: Execute = Executable.run) -> Requests:
        """Makes one update. Gives the requests that all ranks are to serve now."""
        self._world.activity.task, self._world.activity.iteration = "training", self.iteration
        self._starts.append((self.iteration, [source.position for source in self._sources]))
        self._send_requests()
        # In an open step, Python may look at the gradients before the update.
        if is_open := bool(self.on_start or self.on_gradients_ready or self._net.observer.is_layer_by_layer):
            execute(self._step.clearing)
            for callback in self.on_start:
                callback()
        self._set_rate()
        self._run_passes(execute, is_open)
        if is_open:
            for callback in self.on_gradients_ready:
                callback()
            execute(self._step.update)
        self._note_failure(self._runtime.poll_errors, self.iteration - 1)
        self.iteration += 1
        stop, snapshot, failed = self._receive_requests()
        if failed:
            self._raise_failure()
        for layer in self._net.graph.layers:
            layer.after_step(self._runtime, self.iteration)
        return Requests(stop, snapshot)

    def apply_update(self) -> None:
        """Updates with the gradients that are stored, and counts an iteration."""
        self._set_rate()
        self._step.update.run()
        self.iteration += 1
        self.check()

    def forward(self) -> float:
        """This rank's loss on the next batch, with no update."""
        self._feed(0, has_backward=False)
        self._net.run()
        return self._net.loss()

    def check(self) -> None:
        """Waits for the device. If any rank has failed by now, all raise."""
        self._note_failure(self._runtime.check_errors, self.iteration - 1)
        failed = np.array([self._failure is not None], np.int32)
        self._world.allreduce(failed, "max")
        if failed[0]:
            self._raise_failure()

    def _set_rate(self) -> None:
        self.rate, updater = self.schedule.rate(self.iteration), self._step.updater
        self._runtime.memory.write(updater.rates, updater.rates_at(self.iteration, self.rate))

    def _run_passes(self, execute: Execute, is_open: bool = False) -> None:
        for index in self._passes:
            self._feed(index)
            self._net.run(backward=self._step.backward(index, is_open=is_open), execute=execute)

    def _feed(self, index: int, *, has_backward: bool = True) -> None:
        self._runtime.set_clock(self.iteration * len(self._passes) + index, self.iteration)
        start = time.perf_counter()
        self._net.feed(has_backward=has_backward)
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
        alike = [
            each for each in failures if (each.iteration, each.message) == (first.iteration, first.message)
        ]
        place = f"at iteration {first.iteration}"
        if len(alike) < self._world.size:
            place += f" on rank {first.rank}"
        raise UserError(f"Training failed {place}: {first.message}.{self._diagnose(first.iteration)}")

    def _diagnose(self, iteration: int) -> str:
        """Runs the failed step again, layer by layer. Updates stopped at the failure, so the weights are
        those that it met: all of them if the loss failed, and those below it if a gradient did."""
        if iteration not in (starts := dict(self._starts)):
            return ""
        self.iteration = iteration
        for source, position in zip(self._sources, starts[iteration], strict=True):
            source.position = position
        own: list[Finding] = []
        self._run_passes(lambda executable: own.extend(non_finite_values(executable, self._runtime.memory)))
        if findings := list(filter(None, self._world.allgather_object(own[0] if own else None))):
            return f" When the step is run again, its first NaN or infinity is in {min(findings).place}."
        return ""
