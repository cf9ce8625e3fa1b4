"""Runs training iterations, and keeps the ranks agreed on requests and failures.

No step waits for the device or for a message of its own. The host reads what a step reported one step
later, and what it has to tell the other ranks rides in the last bucket of gradients. The exception is
the plateau policy, whose rate depends on the loss.

A failure on any rank stops the updates of that step on all. The ranks finish the step in vain, so that
their exchanges still match, and then go back to its start together.
"""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np

from caffepy import comm, logs
from caffepy.comm.guard import Guard
from caffepy.errors import UserError
from caffepy.layer_types import Layer
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.net.net import Execute
from caffepy.program.ops import Stage
from caffepy.runtime import Executable, Runtime
from caffepy.schema import pb
from caffepy.solver.diagnosis import Finding, non_finite_values
from caffepy.solver.failures import Failures
from caffepy.solver.guarded import exchanges_inside_layers, forward_guarded
from caffepy.solver.losses import RecentLosses
from caffepy.solver.rates import RateSchedule
from caffepy.solver.step import LOSS_NOT_FINITE
from caffepy.solver.training import Training

T = TypeVar("T")

# A failure is sent with its own step or the next, and heard a step after that.
_STEPS_TO_AGREE = 3
_HALF_APPLIED = "the failed step has updated only some of the weights"


class Agreed(NamedTuple):
    """The requests that all ranks are to serve now."""

    stop: bool
    snapshot: bool


class _BrokenOff(Exception):
    """Leaves a failed pass early, where no other rank waits for the rest of it."""


class Stepper:
    def __init__(self, training: Training, runtime: Runtime, guard: Guard | None = None) -> None:
        self.iteration = 0
        self.rate = 0.0
        self.seconds_waited_for_data = 0.0
        self.damage = ""  # why the weights are not those of a good step
        self.schedule = RateSchedule(training.param)
        self.losses = RecentLosses(training.step.recent_losses, runtime)
        # Called before a step's first pass, and between its last pass and the update.
        self.on_start: list[Callable[[], None]] = []
        self.on_gradients_ready: list[Callable[[], None]] = []
        self._runtime, self._net, self._step = runtime, training.net, training.step
        self._guard, self._undo = guard or Guard(comm.world()), training.undo
        self._keeping = runtime.load(self._undo.program)
        self._averages = training.averages
        self._averaging = runtime.load(self._averages.update) if self._averages.tensors else None
        self._passes = range(training.param.iter_size)
        self._sources = training.graph.data_layers
        self._hosts = [x for x in training.graph.layers if type(x).after_step is not Layer.after_step]
        self._world = comm.world()
        self._exchanges = exchanges_inside_layers(self._step.passes[0].program)
        self._failures = Failures(runtime, self._guard, updates_early=bool(self._step.updated_early))
        self._starts: deque[tuple[int, list[int]]] = deque(maxlen=_STEPS_TO_AGREE)
        self._sent = [False] * self._step.requests.size
        self._in_flight: Callable[[], np.ndarray] | None = None
        self._unheard_loss: int | None = None  # the iteration whose loss the plateau policy has yet to hear

    def advance(self, execute: Execute = Executable.run) -> Agreed:
        """Makes one update. If it fails, the run is back at the last good step unless `damage` is set."""
        self._world.activity.task, self._world.activity.iteration = "training", self.iteration
        if self._owes_a_loss:
            self.check()
        self._starts.append((self.iteration, [source.position for source in self._sources]))
        self._averages.catch_up(self._runtime)
        if self._undo.program.ops:
            execute(self._keeping)
        self._failures.note_on_host(self.iteration)  # One from between the steps.
        self._send_requests()
        self.damage = "the run was cut off in the middle of a step"
        # In an open step, Python may look at the gradients or the loss before the update.
        may_drop = self.schedule.plateau.is_due(self.iteration)
        is_watched = bool(self.on_start or self.on_gradients_ready or self._net.observer.is_layer_by_layer)
        if is_open := is_watched or may_drop:
            execute(self._step.clearing)
            for callback in self.on_start:
                self._attempt(callback)
        self._set_rate()
        is_whole = self._run_passes(execute, is_open)
        if may_drop and not self.schedule.plateau.is_new_lowest(self.losses.smoothed(self.iteration)):
            self._set_rate(drops_now=True)
        for callback in self.on_gradients_ready:
            self._attempt(callback)
        if is_open or not is_whole:  # After a failure this updates nothing, but the other ranks expect it.
            execute(self._step.update)
        self._average(execute)
        self._failures.poll(self.iteration - 1)
        self.iteration += 1
        stop, snapshot, failed = self._receive_requests()
        if failed:
            self._recover()
        self.damage = ""
        self._unheard_loss = self.iteration - 1 if self.schedule.plateau.is_waiting else None
        for layer in self._hosts:
            self._after_step(layer)
        return Agreed(stop, snapshot)

    def apply_update(self) -> None:
        """Updates with the gradients that are stored, and counts an iteration."""
        self._starts.clear()
        self._set_rate()
        self._averages.catch_up(self._runtime)
        self._step.update.run()
        self._average(Executable.run)
        self.iteration += 1
        self.check()

    def forward(self) -> float:
        """Called by all ranks. This rank's loss on the next batch, with no update."""
        self._runtime.set_clock(self.iteration * len(self._passes), self.iteration)
        forward_guarded(self._net, self._guard, exchanges=self._exchanges)
        self._guard.agree()
        return self._net.loss()

    def check(self) -> None:
        """Waits for the device. If any rank has failed, all go back to the last good step and raise."""
        self._failures.check(self.iteration - 1)
        self._failures.note_on_host(self.iteration)  # One from between the steps.
        failed = np.array([self._failures.own is not None], np.int32)
        self._world.allreduce(failed, "max")
        if failed[0]:
            self._recover()
        if self._owes_a_loss:  # Only now is it known to be that of a good step.
            self.schedule.plateau.hear(self.iteration - 1, self.losses.smoothed(self.iteration - 1))
        self._unheard_loss = None

    def resume(self, state: pb.SolverState) -> None:
        self.schedule.plateau.restore(state)
        self._unheard_loss = None
        self.restart_at(state.iter)
        self.losses.restore(state.iter, state.run.recent_loss)

    def restart_at(self, iteration: int) -> None:
        self.iteration, self.damage = iteration, ""
        self.rate = self.schedule.rate(iteration - 1) if iteration else 0.0
        self._starts.clear()
        self._in_flight = None
        self._failures.clear()

    @property
    def _owes_a_loss(self) -> bool:
        return self._unheard_loss == self.iteration - 1

    def _average(self, execute: Execute) -> None:
        if self._averaging:
            execute(self._averaging)
            self._averages.has_moved = True

    def _set_rate(self, *, drops_now: bool = False) -> None:
        self.rate, updater = self.schedule.rate(self.iteration, drops_now=drops_now), self._step.updater
        self._runtime.memory.write(updater.rates, updater.rates_at(self.iteration, self.rate))

    def _run_passes(self, execute: Execute, is_open: bool = False) -> bool:
        """False if they broke off before any gradient was exchanged."""
        is_harmless = False  # whether an exception at this point would leave all in order

        def watched(executable: Executable) -> None:
            nonlocal is_harmless
            was_harmless, is_harmless = is_harmless, False
            try:
                execute(executable)
            except ShapesChanged:
                is_harmless = was_harmless
                raise
            is_final = any(op.stage is not Stage.FORWARD for op in executable.program.ops[-1:])
            is_harmless = was_harmless and (is_open or not is_final)

        try:
            with self._net.programs.host.called_through(self._call_layer):
                for index in self._passes:
                    is_harmless = not self._exchanges
                    self._feed(index)
                    self._net.run(backward=self._step.backward(index, is_open=is_open), execute=watched)
        except _BrokenOff:
            return False
        except Exception as error:  # Such as a layer that cannot take a new shape.
            if not is_harmless:
                raise
            self._guard.error = self._guard.error or error
            self._failures.note_on_host(self.iteration)
            return False
        return True

    def _feed(self, index: int) -> None:
        self._runtime.set_clock(self.iteration * len(self._passes) + index, self.iteration)
        start = time.perf_counter()
        self._attempt(partial(self._net.feed, has_backward=True))
        self.seconds_waited_for_data += time.perf_counter() - start
        self._break_off_if_alone()

    def _call_layer(self, layer: Layer, stage: Stage, call: Callable[[], T]) -> T | None:
        result = self._attempt(call, follows_updates=stage is Stage.BACKWARD and not layer.runs_user_code)
        self._break_off_if_alone()
        return result

    def _attempt(self, work: Callable[[], T], *, follows_updates: bool = False) -> T | None:
        result = self._guard.attempt(work)
        self._failures.note_on_host(self.iteration, follows_updates=follows_updates)
        return result

    def _break_off_if_alone(self) -> None:
        if self._guard.error and self._world.size == 1:
            raise _BrokenOff

    def _after_step(self, layer: Layer) -> None:
        """It may exchange values with the other ranks, so its errors cannot be held back."""
        self.damage = f"layer '{layer.name}' has not finished its work after the last step"
        layer.after_step(self._runtime, self.iteration)
        self.damage = ""

    def _take_own_requests(self) -> list[bool]:
        requests = self._guard.requests
        if snapshot := requests.snapshot:
            requests.snapshot = False
        return [requests.stop, snapshot]

    def _send_requests(self) -> None:
        if self._world.size > 1 and (own := self._take_own_requests()) != self._sent[: len(own)]:
            self._sent[: len(own)] = own
            self._runtime.memory.write(self._step.requests, self._sent)

    def _receive_requests(self) -> list[bool]:
        if self._world.size == 1:
            return [*self._take_own_requests(), self._failures.own is not None]
        sums, earlier = self._step.layout.requests, self._in_flight
        self._in_flight = self._runtime.device.download_later(self._runtime.memory.address(sums), sums.nbytes)
        stop, snapshot, failed, *_ = earlier().view(sums.dtype) if earlier else np.zeros(sums.size)
        if stop:  # A script may go on afterwards.
            self._in_flight = None
        return [bool(stop), bool(snapshot), bool(failed)]

    def _recover(self) -> NoReturn:
        """Called by all ranks. Goes back to the start of the step that failed first, and raises."""
        first, held = self._failures.agree(), self._guard.error
        iteration, damage, source = first.iteration, _HALF_APPLIED * first.is_half_applied, ""
        self.damage = "the failed step could not be taken back"
        if has_run := self._go_back(iteration):
            if not first.is_on_host:
                source = self._diagnose()
                if first.message == LOSS_NOT_FINITE and not damage and not self._next_loss_is_finite():
                    damage = "the weights have diverged"
                self._go_back(iteration)
            self.losses.forget(iteration)
        self._net.observer.update_failed()
        self.restart_at(iteration)
        self.damage, self._guard.error = damage, held
        self._world.activity.iteration = iteration
        for name in self._undo.layers_left_out if has_run and not damage else ():
            logs.warning(f"Layer '{name}' may have counted the failed batch: its state is too large to undo.")
        if first.is_on_host:
            self._guard.leave(first.rank, first.message)
        self._guard.raise_on_all(UserError(f"Training failed {first.place}: {first.message}.{source}"))

    def _go_back(self, iteration: int) -> bool:
        """False if that step has not begun."""
        if iteration not in (starts := dict(self._starts)):
            return False
        self.iteration, self._guard.error = iteration, None
        self._undo.apply(self._runtime)
        for source, position in zip(self._sources, starts[iteration], strict=True):
            source.position = position
        return True

    def _diagnose(self) -> str:
        """Runs the failed step again, layer by layer. Updates stopped at the failure, so the weights are
        those that it met: all of them if the loss failed, and those below it if a gradient did."""
        own: list[Finding] = []
        self._run_passes(lambda executable: own.extend(non_finite_values(executable, self._runtime.memory)))
        if findings := list(filter(None, self._world.allgather_object(own[0] if own else None))):
            return f" When the step is run again, its first NaN or infinity is in {min(findings).place}."
        return ""

    def _next_loss_is_finite(self) -> bool:
        """If so, the failed batch was at fault, and not the weights."""
        self._undo.apply(self._runtime)
        self._runtime.clear_errors()
        forward_guarded(self._net, self._guard, exchanges=self._exchanges)
        return all(self._world.allgather_object(not self._guard.error and np.isfinite(self._net.loss())))
