"""What has gone wrong in a step on this rank, and which of the ranks' failures came first."""

from collections.abc import Callable
from typing import NamedTuple

from caffepy import comm
from caffepy.comm.guard import Guard, describe
from caffepy.program.ops import Stage
from caffepy.runtime import Runtime
from caffepy.runtime.runtime import KernelError
from caffepy.solver.step import FAILED_ELSEWHERE, LOSS_NOT_FINITE


class Failure(NamedTuple):
    iteration: int
    rank: int
    message: str  # empty if a stop cut the step short
    is_on_host: bool
    is_half_applied: bool
    is_on_all_ranks: bool = False

    @property
    def place(self) -> str:
        return f"at iteration {self.iteration}" + f" on rank {self.rank}" * (not self.is_on_all_ranks)


class Failures:
    def __init__(self, runtime: Runtime, guard: Guard, *, updates_early: bool) -> None:
        """With `updates_early`, some weights change while backward is still going on."""
        self.own: Failure | None = None
        self._runtime, self._guard, self._updates_early = runtime, guard, updates_early
        self._world = comm.world()

    def poll(self, iteration: int) -> None:
        """Notes what kernels had reported by the previous poll, as a failure at that iteration."""
        self._note(self._runtime.poll_errors, iteration)

    def check(self, iteration: int) -> None:
        """The same for all that they have reported. It waits for the device."""
        self._note(self._runtime.check_errors, iteration)

    def note_on_host(self, iteration: int, *, follows_updates: bool = False) -> None:
        """If the guard holds an error, notes it and stops the updates."""
        if self._guard.error is None or self.own:
            return
        self.poll(iteration - 1)  # A kernel may have failed first, and be the cause.
        self.check(iteration)
        is_half_applied = follows_updates and self._updates_early
        message = describe(self._guard.error)
        self.own = self.own or Failure(iteration, self._world.rank, message, True, is_half_applied)
        self._runtime.fail(FAILED_ELSEWHERE)

    def agree(self) -> Failure:
        """Called by all ranks. The earliest failure, and of those a real one before a stop."""
        failures = list(filter(None, self._world.allgather_object(self.own)))
        first = min(failures, key=lambda each: (each.iteration, not each.message, each.rank))
        alike = [x for x in failures if (x.iteration, x.message) == (first.iteration, first.message)]
        return first._replace(
            is_half_applied=any(x.is_half_applied for x in failures if x.iteration == first.iteration),
            is_on_all_ranks=len(alike) == self._world.size,
        )

    def clear(self) -> None:
        self.own = None
        self._runtime.clear_errors()

    def _note(self, look: Callable[[], None], iteration: int) -> None:
        try:
            look()
        except KernelError as error:
            if self.own or str(error) == FAILED_ELSEWHERE:
                return
            is_in_backward = error.stage is Stage.BACKWARD and str(error) != LOSS_NOT_FINITE
            is_half_applied = error.stage is Stage.UPDATE or (is_in_backward and self._updates_early)
            self.own = Failure(iteration, self._world.rank, str(error), False, is_half_applied)
