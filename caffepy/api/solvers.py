"""pycaffe's solvers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

from caffepy.api import settings
from caffepy.api.net import Net
from caffepy.files import StrPath
from caffepy.graph.live import LiveNet
from caffepy.schema import read_solver
from caffepy.solver import solver as training_loop
from caffepy.solver.live import LiveStep
from caffepy.solver.snapshots import find_snapshot


class Solver:
    """Under mpirun every rank makes one and calls the same methods; gradients are averaged as in `train`."""

    _type: ClassVar[str | None] = None  # replaces the file's

    def __init__(self, solver_file: StrPath) -> None:
        self.param = param = read_solver(solver_file)
        param.type = self._type or param.type
        if param.random_seed < 0 and (seed := settings.take_seed()) is not None:
            param.random_seed = seed
        self._loop = loop = training_loop.Solver(param, settings.current_request(param))
        self._step = loop.stepper.live = LiveStep(loop.training, loop.runtime)
        self.net = Net._around(self._step.net)
        self.test_nets = []
        for tester in loop.testers:
            tester.live = live = LiveNet(tester.graph, loop.runtime)
            self.test_nets.append(Net._around(live))

    @property
    def iter(self) -> int:
        return self._loop.iteration

    @property
    def lr(self) -> float:
        """The rate of the last update or, before the first, `base_lr`."""
        return self._loop.stepper.rate or self.param.base_lr

    def step(self, count: int) -> None:
        with self._on_device():
            self._loop.step(count)
            self._loop.snapshots.wait()

    def solve(self, resume_file: StrPath | None = None) -> None:
        if resume_file is not None:
            self.restore(resume_file)
        with self._on_device():
            self._loop.solve()

    def apply_update(self) -> None:
        """Updates the parameters with the diffs that they hold, and counts an iteration."""
        stepper, updater = self._loop.stepper, self._loop.training.step.updater
        with self._on_device():
            stepper.rate = stepper.schedule.rate(self.iter)
            self._loop.runtime.memory.write(updater.rates, updater.rates_at(self.iter, stepper.rate))
            self._step.update()
            stepper.iteration += 1
            stepper.check()

    def snapshot(self) -> None:
        with self._on_device():
            self._loop.snapshot()
            self._loop.snapshots.wait()

    def restore(self, state_file: StrPath) -> None:
        with self._on_device(everything=True):
            if snapshot := find_snapshot(self.param, state_file, self._loop.world):
                self._loop.restore(snapshot)

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def add_callback(self, on_start: Callable[[], None], on_gradients_ready: Callable[[], None]) -> None:
        """Called in each iteration: before its first pass, and between its last pass and the update."""
        self._step.on_start = self._after(self._step.on_start, on_start)
        self._step.on_gradients_ready = self._after(self._step.on_gradients_ready, on_gradients_ready)

    def _after(self, earlier: Callable[[], None], callback: Callable[[], None]) -> Callable[[], None]:
        def both() -> None:
            earlier()
            self._pull()
            callback()
            self._push()

        return both

    @contextmanager
    def _on_device(self, *, everything: bool = False) -> Iterator[None]:
        self._push()
        yield
        self._pull(everything=everything)

    def _push(self) -> None:
        for net in (self.net, *self.test_nets):
            net._mirrored.start_whole_passes()

    def _pull(self, *, everything: bool = False) -> None:
        for net in (self.net, *self.test_nets):
            net._mirrored.pull(everything=everything)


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
