"""pycaffe's solvers."""

import os
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from typing import ClassVar

from caffepy.api import settings
from caffepy.api.blob import Uncopied
from caffepy.api.net import Net
from caffepy.api.parameters import ParameterMirrors
from caffepy.diagnose.findings import Subject, warn_of_mistakes
from caffepy.errors import UserError
from caffepy.files import StrPath
from caffepy.schema import pb, read_solver
from caffepy.signals import WARNINGS
from caffepy.solver import solver as training_loop
from caffepy.solver.snapshots import find_snapshot

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGHUP, *WARNINGS)
# The fields of `solver.param` that a script may change: those that the loop reads as it goes, and those
# that are constants in a step's programs.
_READ_AT_EACH_STEP = {
    *("base_lr", "lr_policy", "gamma", "power", "stepsize", "stepvalue", "warmup_iter", "warmup_start_lr"),
    "plateau_winsize",
    *("max_iter", "display", "snapshot", "snapshot_after_train", "test_interval", "test_compute_loss"),
}
_TRACED = {
    "momentum",
    "momentum2",
    "rms_decay",
    "delta",
    "weight_decay",
    "regularization_type",
    "clip_gradients",
}


class Solver(Uncopied):
    """Under mpirun every rank makes one and calls the same methods; gradients are averaged as in `train`."""

    _type: ClassVar[str | None] = None  # replaces the file's

    def __init__(self, solver_file: StrPath) -> None:
        self._param = param = read_solver(os.fsdecode(solver_file))
        param.type = self._type or param.type
        if param.random_seed < 0 and (seed := settings.take_seed()) is not None:
            param.random_seed = seed
        self._loop = loop = training_loop.Solver(param, settings.current_request(param), shows_diffs=True)
        self._mirrors = mirrors = ParameterMirrors(loop.runtime.memory)
        self._net = Net._around(loop.training.net, mirrors, loop.training.step.layout.gradients)
        self._test_nets = [Net._around(net, mirrors, {}) for net in loop.training.tests]
        self.net._unchecked = Subject.of_training(loop.training, loop.runtime)
        warn_of_mistakes(replace(self.net._unchecked, is_ready=False))
        self._followed = copy(param)

    @property
    def net(self) -> Net:
        return self._net

    @property
    def test_nets(self) -> list[Net]:
        return self._test_nets

    @property
    def param(self) -> pb.SolverParameter:
        return self._param

    @property
    def iter(self) -> int:
        return self._loop.iteration

    @property
    def lr(self) -> float:
        """The rate of the last update or, before the first, `base_lr`."""
        return self._loop.stepper.rate or self.param.base_lr

    def step(self, count: int) -> None:
        # With nothing to save, only Ctrl-C matters: a script can go on after it, and needs a whole step.
        deferred = _ENDING_SIGNALS if self.param.snapshot else [signal.SIGINT]
        with self._loop.requests.deferring(*deferred), self._on_device():
            self.net._check_once()
            self._loop.step(count)
            self._loop.snapshots.wait()

    def solve(self, resume_file: StrPath | None = None) -> None:
        if resume_file is not None:
            self.restore(resume_file)
        with self._loop.requests.deferring(*_ENDING_SIGNALS), self._on_device():
            self.net._check_once()
            self._loop.solve()

    def apply_update(self) -> None:
        """Updates the parameters with the diffs that they hold, and counts an iteration."""
        with self._on_device():
            self._loop.stepper.apply_update()

    def snapshot(self) -> None:
        with self._on_device():
            self._loop.snapshot()
            self._loop.snapshots.wait()

    def restore(self, state_file: StrPath) -> None:
        with self._on_device():
            if snapshot := find_snapshot(self.param, os.fsdecode(state_file), self._loop.world):
                self._loop.restore(snapshot)

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def add_callback(self, on_start: Callable[[], None], on_gradients_ready: Callable[[], None]) -> None:
        """Called in each iteration: before its first pass, and between its last pass and the update."""
        self._loop.stepper.on_start.append(self._mirrors.on_host()(on_start))
        self._loop.stepper.on_gradients_ready.append(self._mirrors.on_host()(on_gradients_ready))

    def _on_device(self) -> AbstractContextManager[None]:
        if self.param != self._followed:
            self._follow_param()
        return self._mirrors.on_device()

    def _follow_param(self) -> None:
        names = (field.name for field in self.param.DESCRIPTOR.fields)
        changed = {name for name in names if getattr(self.param, name) != getattr(self._followed, name)}
        if fixed := changed - _READ_AT_EACH_STEP - _TRACED:
            self.param.CopyFrom(self._followed)
            raise UserError(f"solver.param.{min(fixed)} cannot change now; set it in the solver's file")
        if changed & _TRACED:
            self._loop.training.step.forget_programs()
        self._followed = copy(self.param)


class SGDSolver(Solver):
    _type = "SGD"


class NesterovSolver(Solver):
    _type = "Nesterov"


class AdaGradSolver(Solver):
    _type = "AdaGrad"


class RMSPropSolver(Solver):
    _type = "RMSProp"


class AdaDeltaSolver(Solver):
    _type = "AdaDelta"


class AdamSolver(Solver):
    _type = "Adam"


_SOLVERS = Solver.__subclasses__()


def get_solver(solver_file: StrPath) -> Solver:
    """A solver of the file's `type`."""
    kind = read_solver(os.fsdecode(solver_file)).type
    return next((each for each in _SOLVERS if each._type == kind), Solver)(solver_file)
