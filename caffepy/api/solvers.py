"""pycaffe's solvers."""

from collections.abc import Callable
from typing import ClassVar

from caffepy.api import settings
from caffepy.api.net import Net
from caffepy.api.parameters import ParameterMirrors
from caffepy.files import StrPath
from caffepy.schema import read_solver
from caffepy.solver import solver as training_loop
from caffepy.solver.snapshots import find_snapshot


class Solver:
    """Under mpirun every rank makes one and calls the same methods; gradients are averaged as in `train`."""

    _type: ClassVar[str | None] = None  # replaces the file's

    def __init__(self, solver_file: StrPath) -> None:
        self.param = param = read_solver(solver_file)
        param.type = self._type or param.type
        if param.random_seed < 0 and (seed := settings.take_seed()) is not None:
            param.random_seed = seed
        self._loop = loop = training_loop.Solver(param, settings.current_request(param), shows_diffs=True)
        self._mirrors = mirrors = ParameterMirrors(loop.runtime.memory)
        self.net = Net._around(loop.training.net, mirrors, loop.training.step.layout.gradients)
        self.test_nets = [Net._around(net, mirrors, {}) for net in loop.training.tests]

    @property
    def iter(self) -> int:
        return self._loop.iteration

    @property
    def lr(self) -> float:
        """The rate of the last update or, before the first, `base_lr`."""
        return self._loop.stepper.rate or self.param.base_lr

    def step(self, count: int) -> None:
        with self._mirrors.on_device():
            self._loop.step(count)
            self._loop.snapshots.wait()

    def solve(self, resume_file: StrPath | None = None) -> None:
        if resume_file is not None:
            self.restore(resume_file)
        with self._mirrors.on_device():
            self._loop.solve()

    def apply_update(self) -> None:
        """Updates the parameters with the diffs that they hold, and counts an iteration."""
        with self._mirrors.on_device():
            self._loop.stepper.apply_update()

    def snapshot(self) -> None:
        with self._mirrors.on_device():
            self._loop.snapshot()
            self._loop.snapshots.wait()

    def restore(self, state_file: StrPath) -> None:
        with self._mirrors.on_device():
            if snapshot := find_snapshot(self.param, state_file, self._loop.world):
                self._loop.restore(snapshot)

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def add_callback(self, on_start: Callable[[], None], on_gradients_ready: Callable[[], None]) -> None:
        """Called in each iteration: before its first pass, and between its last pass and the update."""
        self._loop.stepper.on_start.append(self._mirrors.on_host()(on_start))
        self._loop.stepper.on_gradients_ready.append(self._mirrors.on_host()(on_gradients_ready))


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


def get_solver(solver_file: StrPath) -> Solver:
    """A solver of the file's `type`."""
    return Solver(solver_file)
