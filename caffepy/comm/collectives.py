"""What carries out the collective ops of a program."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from caffepy.devices import Address
from caffepy.program.ops import Collective, Op, ReduceBucket

Call = Callable[[], None]


class Collectives(ABC):
    # While this is a list, each bucket adds its (name, start, end) on the clock of `time.perf_counter`.
    transfers: list[tuple[str, float, float]] | None = None

    def bind(self, op: Op, address: Address) -> Call:
        """The call that carries out a Collective or an AwaitBuckets. All ranks bind and call alike."""
        if isinstance(op, ReduceBucket):
            return self._bind_bucket(op, address)
        return self._bind_in_step(op, address) if isinstance(op, Collective) else self._await_buckets

    @abstractmethod
    def _bind_in_step(self, op: Collective, address: Address) -> Call: ...

    @abstractmethod
    def _bind_bucket(self, op: Collective, address: Address) -> Call: ...

    @abstractmethod
    def _await_buckets(self) -> None: ...


def describe(op: Op) -> str:
    """The op as a message about a hang names it."""
    return f"{op.name} of layer '{op.layer}'" if op.layer else op.name
