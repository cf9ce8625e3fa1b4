"""The training loop: steps, and the displays, tests and snapshots between them."""

import time
from contextlib import ExitStack

import numpy as np

from caffepy import comm, log
from caffepy.devices import DeviceRequest
from caffepy.net.loading import load_weights
from caffepy.report import Monitor
from caffepy.runtime.opening import open_runtime
from caffepy.schema import pb
from caffepy.solver import advice, consistency
from caffepy.solver.debugging import debug_lines
from caffepy.solver.display import output_lines, scalars
from caffepy.solver.memory import check_memory
from caffepy.solver.scores import Mean, Scores
from caffepy.solver.signals import Requests
from caffepy.solver.snapshots import Snapshot, Snapshots, find_snapshot, resumed_seed
from caffepy.solver.stepper import Stepper
from caffepy.solver.testing import Interrupted, Tester
from caffepy.solver.training import Training


class Solver:
    """All ranks make one, and call the same methods."""

    def __init__(
        self,
        param: pb.SolverParameter,
        request: DeviceRequest,
        snapshot: str | None = None,
        *,
        shows_diffs: bool = False,
    ) -> None:
        """Starts from `snapshot`, a path or "auto", and without one from the solver's `weights`."""
        self.param = param
        self.world = comm.world()
        advice.check_fields(param)
        consistency.require_same(consistency.solver_facts(param) | {"--snapshot": snapshot is None})
        resumed = None if snapshot is None else find_snapshot(param, snapshot, self.world)
        seed = resumed_seed(param, resumed)
        self.runtime = open_runtime(request, seed=seed if seed >= 0 else None, solver=param)
        self.job = self.runtime.job
        self.training = Training(param, self.job, shows_diffs=shows_diffs)
        check_memory(self.training, self.runtime.device, self.world.local_size)
        self._graphs = [self.training.graph, *(test.graph for test in self.training.tests)]
        if self.world.size > 1:
            consistency.require_same(consistency.net_facts(self._graphs))
        for net in (self.training.net, *self.training.tests):
            net.start(self.runtime)
        self.stepper = Stepper(self.training, self.runtime)
        if param.debug_info:
            self.stepper.on_gradients_ready.append(self._log_debug_info)
        self.testers = list(map(Tester, self.training.tests, param.test_iter))
        self.snapshots = Snapshots(self.training, self.runtime, self.world)
        self.training.verifications.open(self.runtime)
        self._monitor: Monitor | None = None
        self._saved_at: int | None = None
        self._losses_since = 0
        self._displayed = (0, 0.0)
        self._initialise(resumed)

    @property
    def iteration(self) -> int:
        """The updates done."""
        return self.stepper.iteration

    @property
    def requests(self) -> Requests:
        return self.stepper.requests

    @property
    def samples_per_update(self) -> int:
        tops = [top for node in self.training.graph.nodes[:1] for top in node.tops if top.shape]
        return (tops[0].shape[0] if tops else 1) * self.world.size * self.param.iter_size

    def solve(self) -> None:
        """Trains up to `max_iter`, or until a stop is requested."""
        param = self.param
        if param.max_iter == 0:  # Not said at the start, since `step` needs no max_iter.
            log.warning(advice.about(param, "max_iter", "max_iter is 0, so nothing will be trained."))
        self.snapshots.prepare(self.iteration)
        with ExitStack() as stack:
            if self.world.rank == 0:
                self._monitor = stack.enter_context(Monitor(param, self.iteration, self.samples_per_update))
                stack.callback(setattr, self, "_monitor", None)
            log.info(f"Solving {self.training.graph.spec.name}")
            log.info(f"Learning Rate Policy: {param.lr_policy}")
            completed = self.step(param.max_iter - self.iteration)
            ends_in_snapshot = param.snapshot_after_train or (param.snapshot and not completed)
            if ends_in_snapshot and self._saved_at != self.iteration:
                self.snapshot()
            if completed:
                self._conclude()
            self.snapshots.wait()
        log.info("Optimization Done." if completed else "Optimization stopped early.")

    def step(self, count: int = 1) -> bool:
        """Makes `count` updates, whatever `max_iter` is. False if a stop was requested first."""
        param, stop = self.param, False
        self._displayed = (self.iteration, time.perf_counter())
        for iteration in range(self.iteration, self.iteration + count):
            is_tested = self._is_due(param.test_interval) and (iteration > 0 or param.test_initialization)
            if is_tested and not self.test():
                return False
            is_displayed, rate_step = self._is_due(param.display), self.stepper.schedule.current_step
            requests = self.stepper.advance()
            loss = self._display(iteration) if is_displayed else None
            if param.lr_policy == "multistep" and self.stepper.schedule.current_step > rate_step:
                log.info(f"MultiStep Status: Iteration {iteration}, step = {rate_step + 1}")
            if is_displayed:
                log.info(f"Iteration {iteration}, lr = {self.stepper.rate:g}")
            if self._monitor:
                self._monitor.step(self.iteration, loss, self.stepper.seconds_waited_for_data)
            if self._is_due(param.snapshot) or requests.snapshot:
                self.snapshot()
            self.snapshots.poll()
            if stop := requests.stop:
                break
        self.stepper.check()
        return not stop

    def test(self) -> bool:
        """Runs every test net and evaluation. False if a stop was requested meanwhile."""
        param, iteration = self.param, self.iteration
        self.stepper.check()
        self.world.activity.task, self.world.activity.iteration = "testing", iteration
        statistics = [parameter for parameter in self.training.graph.parameters if parameter.is_statistic]
        consistency.take_from_first_rank(self.runtime, statistics)
        # Worked out, not counted, so that a resumed run tests the same batches.
        earlier_tests = max(0, iteration // max(param.test_interval, 1) - (not param.test_initialization))
        for number, tester in enumerate(self.testers):
            log.info(f"Iteration {iteration}, Testing net (#{number})")
            try:
                loss, outputs = tester.run(earlier_tests, iteration, lambda: self.requests.stop)
            except Interrupted:
                log.info("Test interrupted.")
                return False
            if param.test_compute_loss:
                log.info(f"Test loss: {loss:g}")
            for line in output_lines("Test", tester.graph, outputs):
                log.info(line)
            self._record(iteration, f"test{number or ''}", scalars(outputs))
        for scope, values in self.training.verifications.run(iteration).items():
            self._record(iteration, scope, values)
        return True

    def snapshot(self) -> None:
        """The files appear a moment later; `snapshots.wait()` waits for them."""
        self.stepper.check()
        self.world.activity.task = "saving a snapshot"
        self.snapshots.save(self.iteration, self.stepper.schedule.current_step)
        self._saved_at = self.iteration

    def restore(self, snapshot: Snapshot) -> None:
        self.snapshots.restore(snapshot)
        self.stepper.iteration = self._saved_at = snapshot.state.iter
        self.stepper.schedule.current_step = snapshot.state.current_step
        self._losses_since = 0 if snapshot.state.run.recent_loss else self.iteration

    def close(self) -> None:
        self.training.graph.close()
        for tester in self.testers:
            tester.close()
        self.snapshots.finish()

    def _initialise(self, resumed: Snapshot | None) -> None:
        graph, *test_graphs = self._graphs
        files = [] if resumed else list(filter(None, ",".join(self.param.weights).split(",")))
        if self.world.size > 1:
            consistency.require_same(consistency.weights_facts(files))
        loaded = []
        if resumed:
            self.restore(resumed)
            loaded = [layer.name for layer in graph.layers]
        elif files:
            skip = self.param.skip_weights
            loaded = load_weights(graph, self.runtime, files, skip=skip, test_graphs=test_graphs).loaded
        # Python layers draw their own weights, and unlike processors round fillers differently.
        consistency.take_from_first_rank(self.runtime, (p for each in self._graphs for p in each.parameters))
        log.info(f"Random seed: {self.job.seed}")
        if summary := advice.batch_summary(self.training):
            log.info(summary)
        for mistake in advice.likely_mistakes(self.training, loaded):
            log.warning(mistake)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iteration % interval == 0

    def _display(self, iteration: int) -> float:
        """Logs the iteration just done, and gives its smoothed loss."""
        self.stepper.check()
        loss, outputs = Mean(Scores(self._smoothed_loss(iteration), self.training.net.outputs())).over_ranks()
        (last_iteration, last_time), now = self._displayed, time.perf_counter()
        self._displayed = (iteration, now)
        seconds = now - last_time
        speed = f"{(iteration - last_iteration) / seconds:g} iter/s, {seconds:g}s/{self.param.display} iters"
        log.info(f"Iteration {iteration} ({speed}), loss = {loss:g}")
        for line in output_lines("Train", self.training.graph, outputs):
            log.info(line)
        self._record(iteration, "train", scalars(outputs) | {"loss": loss, "lr": self.stepper.rate})
        return loss

    def _log_debug_info(self) -> None:
        if self.world.rank == 0 and self._is_due(self.param.display):
            log.info("\n".join(debug_lines(self.training.net, self.training.step.layout.gradients)))

    def _conclude(self) -> None:
        if self._is_due(self.param.display):
            own = self._smoothed_loss(self.iteration, self.stepper.forward())
            loss = Mean(Scores(own, {})).over_ranks().loss
            log.info(f"Iteration {self.iteration}, loss = {loss:g}")
        if self._is_due(self.param.test_interval):
            self.test()

    def _smoothed_loss(self, iteration: int, newest: float | None = None) -> float:
        """This rank's mean over the last `average_loss` iterations, up to this one."""
        window = self.runtime.memory.read(self.training.step.recent_losses).astype(np.float64)
        if newest is not None:
            window[iteration % window.size] = newest
        recent = np.arange(max(self._losses_since, iteration + 1 - window.size), iteration + 1)
        return float(window[recent % window.size].mean())

    def _record(self, iteration: int, scope: str, values: dict[str, float]) -> None:
        if self._monitor:
            self._monitor.record(iteration, scope, values)
