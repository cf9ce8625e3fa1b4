"""The training loop: steps, and the displays, tests and snapshots between them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from caffepy import comm, logs
from caffepy.comm.guard import Guard
from caffepy.comm.together import on_first_rank
from caffepy.devices import DeviceRequest
from caffepy.errors import UserError
from caffepy.net.loading import load_weights
from caffepy.report import Monitor
from caffepy.runtime.opening import open_runtime
from caffepy.schema import pb
from caffepy.signals import Requests, Stopped
from caffepy.solver import advice, consistency, preflight
from caffepy.solver.best import scope_of_test
from caffepy.solver.debugging import debug_lines
from caffepy.solver.display import output_lines, scalars
from caffepy.solver.memory import check_memory
from caffepy.solver.saving import Saver
from caffepy.solver.scores import Mean, Scores
from caffepy.solver.snapshots import Snapshot, Snapshots, find_snapshot, resumed_seed, rounds_sample_rates
from caffepy.solver.stepper import Stepper
from caffepy.solver.testing import Tester
from caffepy.solver.training import Training
from caffepy.solver.undo import Checkpoint


class Solver:
    """All ranks make one, and call the same methods."""

    def __init__(
        self,
        param: pb.SolverParameter,
        request: DeviceRequest,
        snapshot: str | None = None,
        *,
        shows_diffs: bool = False,
        requests: Requests | None = None,
    ) -> None:
        """Starts from `snapshot`, a path or "auto", and without one from the solver's `weights`.

        Raises Stopped if a stop is requested meanwhile."""
        self.param = param
        self.world = comm.world()
        self.requests = requests or Requests()
        self._guard = guard = Guard(self.world, self.requests)
        preflight.check_solver(param)
        consistency.require_same(consistency.solver_facts(param) | {"--snapshot": snapshot is None})
        with guard.phase():
            resumed = None if snapshot is None else find_snapshot(param, snapshot, self.world)
        seed = resumed_seed(param, resumed)
        self.runtime = open_runtime(request, seed=seed if seed >= 0 else None, solver=param)
        self.job = self.runtime.job
        self.job.rounds_sample_rates = rounds_sample_rates(resumed)
        self.training = guard.together(lambda: Training(param, self.job, shows_diffs=shows_diffs))
        guard.together(lambda: check_memory(self.training, self.runtime.device, self.world.local_size))
        self._graphs = [self.training.graph, *(test.graph for test in self.training.tests)]
        if self.world.size > 1:
            consistency.require_same(guard.together(lambda: consistency.net_facts(self._graphs)))
        with guard.phase():
            for net in (self.training.net, *self.training.tests):
                net.start(self.runtime)
            tests = zip(self.training.tests, param.test_iter, strict=True)
            self.testers = [Tester(net, batches, guard) for net, batches in tests]
        self.stepper = Stepper(self.training, self.runtime, guard)
        if param.debug_info:
            self.stepper.on_gradients_ready.append(self._log_debug_info)
        self.snapshots = Snapshots(self.training, self.runtime, self.world)
        guard.together(lambda: self.training.verifications.open(self.runtime))
        self._monitor: Monitor | None = None
        self._saver = Saver(self.training, self.stepper, self.snapshots, guard)
        self._displayed = (0, 0.0)
        with guard.phase():
            self._initialise(resumed)

    @property
    def iteration(self) -> int:
        """The updates done."""
        return self.stepper.iteration

    @property
    def samples_per_update(self) -> int:
        tops = [top for node in self.training.graph.nodes[:1] for top in node.tops if top.shape]
        return (tops[0].shape[0] if tops else 1) * self.world.size * self.param.iter_size

    def solve(self) -> None:
        """Trains up to `max_iter`, or until a stop is requested."""
        param = self.param
        if param.max_iter == 0:  # Not said at the start, since `step` needs no max_iter.
            logs.warning(advice.about(param, "max_iter", "max_iter is 0, so nothing will be trained."))
        snapshots = self._times_due(param.snapshot, param.max_iter)
        if snapshots or param.snapshot_after_train or param.snapshot_best:
            self._saver.prepare(max(snapshots, 1))
        on_first_rank(self.world, lambda: preflight.check_side_outputs(param))

        def work() -> None:
            self._try_tests()
            steps = param.max_iter - self.iteration
            shows_last_loss = param.display > 0 and param.max_iter % param.display == 0
            batches = steps * param.iter_size + shows_last_loss
            for source in self.training.graph.data_layers:
                source.end = source.position + batches * source.batch_size * self.world.size
            self._take_steps(steps)
            if param.snapshot_after_train:
                self._saver.save_unless_saved()
            self.snapshots.wait()
            self._conclude()

        with logs.never_blocking(), self._monitored():
            logs.info(f"Solving {self.training.graph.spec.name}")
            logs.info(f"Learning Rate Policy: {param.lr_policy}")
            is_done = self._saver.run(work, saves=bool(param.snapshot or param.snapshot_after_train))
            logs.info("Optimization Done." if is_done else "Optimization stopped early.")

    def step(self, count: int = 1) -> bool:
        """Makes `count` updates, whatever `max_iter` is. False if a stop was requested first."""
        if self.param.snapshot > 0 or self.param.snapshot_best:
            self._saver.foresee(self._times_due(self.param.snapshot, self.iteration + count))
        with logs.never_blocking():
            return self._saver.run(partial(self._take_steps, count), saves=self.param.snapshot > 0)

    def test(self, last_step: Checkpoint | None = None) -> None:
        """Runs every test net and evaluation. If that is cut short, it has changed nothing.

        `last_step` is the state that the last step left, if a pass has moved it since."""
        self.stepper.check()
        self.world.activity.task, self.world.activity.iteration = "testing", self.iteration
        statistics = [parameter for parameter in self.training.graph.parameters if parameter.is_statistic]
        consistency.take_from_first_rank(self.runtime, statistics)
        with self._checkpoint() as before, self.training.averages.in_place_of_the_weights(self.runtime):
            metrics = self._measure()
        self._saver.before_test = (self.iteration, before)
        if self.training.best.is_beaten_by(self.iteration, metrics):
            self._save_best(last_step or before)
        # The ranks had other test batches, and must not go on to train with other statistics.
        moved = self.training.moved_by_tests
        consistency.take_from_first_rank(self.runtime, [each for each in statistics if each.data in moved])

    def snapshot(self) -> None:
        """The files appear a moment later; `snapshots.wait()` waits for them."""
        self._saver.save()

    def restore(self, snapshot: Snapshot) -> None:
        self._saver.restore(snapshot)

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
        if files:
            skip, grow = self.param.skip_weights, self.training.growing
            load_weights(graph, self.runtime, files, skip=skip, grow=grow, test_graphs=test_graphs)
        # Python layers draw their own weights, and unlike processors round fillers differently.
        drawn = test_graphs if resumed and resumed.weights_path else self._graphs
        consistency.take_from_first_rank(self.runtime, (p for each in drawn for p in each.parameters))
        if resumed:  # Afterwards, as the snapshot may hold other values for each rank.
            self.restore(resumed)
        logs.info(f"Random seed: {self.job.seed}")
        if summary := advice.batch_summary(self.training):
            logs.info(summary)

    def _try_tests(self) -> None:
        """Unless the first test comes at once anyway."""
        if self._times_due(self.param.test_interval, self.param.max_iter) and not self._is_test_due():
            with self._checkpoint() as before:
                for tester in self.testers:
                    tester.try_out(self.iteration)
            before.restore()

    @contextmanager
    def _monitored(self) -> Iterator[None]:
        is_first = self.world.rank == 0
        monitor = Monitor(self.param, self.iteration, self.samples_per_update) if is_first else nullcontext()
        try:
            with monitor as self._monitor:
                yield
        finally:
            self._monitor = None

    def _take_steps(self, count: int) -> None:
        param, schedule, stop = self.param, self.stepper.schedule, False
        if self.stepper.damage:
            raise UserError(f"training cannot go on, since {self.stepper.damage}; restore a snapshot")
        self._displayed = (self.iteration, time.perf_counter())
        for iteration in range(self.iteration, self.iteration + count):
            if self._is_test_due():
                self.test()
            is_displayed = self._is_due(param.display)
            stop, wants_snapshot = self.stepper.advance()
            loss = self._display(iteration) if is_displayed else None
            passed = schedule.steps_passed(iteration) if param.lr_policy == "multistep" else 0
            if passed and passed > schedule.steps_passed(iteration - 1):
                logs.info(f"MultiStep Status: Iteration {iteration}, step = {passed}")
            if is_displayed:
                logs.info(f"Iteration {iteration}, lr = {self.stepper.rate:g}")
            if self._monitor:
                self._monitor.step(self.iteration, loss, self.stepper.seconds_waited_for_data)
            if self._is_due(param.snapshot) or wants_snapshot:
                self.snapshot()
            self._guard.attempt(self.snapshots.poll)
            if stop:
                break
        self.stepper.check()
        if stop:
            self._guard.raise_on_all(Stopped())

    def _measure(self) -> dict[str, float]:
        """Each value of the tests and verifications, as "scope/name"."""
        scopes = {scope_of_test(n): self._run_test(n, tester) for n, tester in enumerate(self.testers)}
        for scope, values in self.training.verifications.run(self.iteration, self._guard).items():
            self._record(self.iteration, scope, values)
            scopes[scope] = values
        return {f"{scope}/{name}": values[name] for scope, values in scopes.items() for name in values}

    def _save_best(self, last_step: Checkpoint) -> None:
        """Like any snapshot, it holds the state before its iteration's test, which a resumed run repeats."""
        with self._checkpoint() as now:
            last_step.restore()
            self._saver.save(is_best=True)
        now.restore()

    def _run_test(self, number: int, tester: Tester) -> dict[str, float]:
        param, iteration = self.param, self.iteration
        # Worked out, not counted, so that a resumed run tests the same batches.
        earlier_tests = max(0, iteration // max(param.test_interval, 1) - (not param.test_initialization))
        logs.info(f"Iteration {iteration}, Testing net (#{number})")
        try:
            loss, outputs = tester.run(earlier_tests, iteration)
        except Stopped:
            logs.info("Test interrupted.")
            raise
        if param.test_compute_loss:
            logs.info(f"Test loss: {loss:g}")
        for line in output_lines("Test", tester.graph, outputs):
            logs.info(line)
        values = scalars(outputs)
        self._record(iteration, scope_of_test(number), values)
        return values

    def _checkpoint(self) -> Checkpoint:
        moved = self.training.moved_by_steps | self.training.moved_by_tests
        sources = [source for graph in self._graphs for source in graph.data_layers]
        return Checkpoint(self.runtime, moved, sources)

    def _times_due(self, interval: int, last: int) -> int:
        """After this iteration, and up to the `last`."""
        return max(0, last // interval - self.iteration // interval) if interval > 0 else 0

    def _is_test_due(self) -> bool:
        param = self.param
        return self._is_due(param.test_interval) and (self.iteration > 0 or param.test_initialization)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iteration % interval == 0

    def _display(self, iteration: int) -> float:
        """Logs the iteration just done, and gives its smoothed loss."""
        self.stepper.check()
        loss = self.stepper.losses.smoothed(iteration)
        outputs = Mean(Scores(loss, self.training.net.outputs())).over_ranks().outputs
        (last_iteration, last_time), now = self._displayed, time.perf_counter()
        self._displayed = (iteration, now)
        seconds = now - last_time
        speed = f"{(iteration - last_iteration) / seconds:g} iter/s, {seconds:g}s/{self.param.display} iters"
        logs.info(f"Iteration {iteration} ({speed}), loss = {loss:g}")
        for line in output_lines("Train", self.training.graph, outputs):
            logs.info(line)
        self._record(iteration, "train", scalars(outputs) | {"loss": loss, "lr": self.stepper.rate})
        return loss

    def _log_debug_info(self) -> None:
        if self.world.rank == 0 and self._is_due(self.param.display):
            logs.info("\n".join(debug_lines(self.training.net, self.training.step.layout.gradients)))

    def _conclude(self) -> None:
        with self._checkpoint() as last_step:
            if self._is_due(self.param.display):
                loss = self.stepper.losses.smoothed(self.iteration, self.stepper.forward())
                logs.info(f"Iteration {self.iteration}, loss = {loss:g}")
            if self._is_due(self.param.test_interval):
                self.test(last_step)

    def _record(self, iteration: int, scope: str, values: dict[str, float]) -> None:
        if self._monitor:
            self._monitor.record(iteration, scope, values)
