"""When a run saves: as asked, and however it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from caffepy import comm, logs
from caffepy.comm.guard import Guard, describe
from caffepy.errors import UserError
from caffepy.schema import pb
from caffepy.signals import SecondInterrupt, Stopped
from caffepy.solver import preflight
from caffepy.solver.snapshots import Snapshot, Snapshots
from caffepy.solver.stepper import Stepper
from caffepy.solver.training import Training
from caffepy.solver.undo import Checkpoint


class Saver:
    """All ranks call the same methods."""

    def __init__(self, training: Training, stepper: Stepper, snapshots: Snapshots, guard: Guard) -> None:
        self.before_test: tuple[int, Checkpoint] | None = None  # of the latest, with its iteration
        self._training, self._stepper, self._snapshots, self._guard = training, stepper, snapshots, guard
        self._world = comm.world()
        self._saved_at: int | None = None
        self._is_prepared = self._has_foreseen = False

    def prepare(self, count: int) -> None:
        """Raises unless that many snapshots can be written."""
        preflight.check_snapshot_names(self._training)
        self._snapshots.prepare(self._stepper.iteration, count)
        self._is_prepared = True

    def foresee(self, count: int) -> None:
        """Before a script's steps, of which `count` are to save. With none, a failure is only warned of."""
        if count and not self._is_prepared:
            self.prepare(count)
        elif not self._has_foreseen and self._world.rank == 0:
            self._has_foreseen = True
            try:
                preflight.check_snapshots(self._training)
            except UserError as error:
                logs.warning(f"The first snapshot will fail: {error}")

    def save(self, *, prunes: bool = True, is_best: bool = False) -> None:
        stepper, iteration = self._stepper, self._stepper.iteration
        if stepper.damage:
            raise UserError(f"no snapshot is saved, since {stepper.damage}; resume from an earlier one")
        stepper.check()
        self._world.activity.task = "saving a snapshot"
        state = pb.SolverState(iter=iteration, current_step=stepper.schedule.steps_passed(iteration - 1))
        stepper.schedule.plateau.save(state)
        state.run.recent_loss.extend(stepper.losses.before(iteration))
        self._snapshots.save(state, prunes=prunes, is_best=is_best)
        if not is_best:  # which `--snapshot auto` does not find
            self._saved_at = iteration

    def save_unless_saved(self, *, prunes: bool = True) -> None:
        """Returns once it is on disk."""
        if self._saved_at != self._stepper.iteration:
            self.save(prunes=prunes)
        self._snapshots.wait()

    def restore(self, snapshot: Snapshot) -> None:
        self._snapshots.restore(snapshot)
        self._saved_at = snapshot.state.iter
        self._stepper.resume(snapshot.state)

    def run(self, work: Callable[[], None], *, saves: bool) -> bool:
        """However the work ends, its last good step is saved. False after a stop."""
        try:
            with self._undoing_the_test_before_a_failed_step():
                work()
        except Stopped:
            if saves:
                self.save_unless_saved()
            self._snapshots.wait()  # SIGHUP may have asked for one.
            return False
        except SecondInterrupt:
            raise
        except BaseException as error:
            if saves and self._stepper.iteration > 0 and self._guard.is_shared(error):
                self._save_after(error)
            raise
        return True

    @contextmanager
    def _undoing_the_test_before_a_failed_step(self) -> Iterator[None]:
        """A run that goes on from that step begins with the test."""
        self.before_test = None
        try:
            yield
        except BaseException:
            if self.before_test and self.before_test[0] == self._stepper.iteration:
                self.before_test[1].restore()
            raise

    def _save_after(self, failure: BaseException) -> None:
        """The failure is what the user must hear of, so another one here is only a warning."""
        task = self._world.activity.task
        try:
            self.save_unless_saved(prunes=False)  # An earlier one may turn out to be the better start.
        except UserError as error:
            if describe(error) != describe(failure):
                logs.warning(f"At iteration {self._stepper.iteration}: {error}")
        self._world.activity.task = task
