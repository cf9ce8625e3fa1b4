"""Keeps the mirrors of parameters in step with the device. A solver's nets have one set between them."""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass

from caffepy.api.mirror import Mirror
from caffepy.errors import UserError
from caffepy.program import Buffer, Shape, Tensor
from caffepy.runtime.memory import Memory


@dataclass(eq=False)
class _Place:
    """Parameters that share their memory share this too, and so show one array."""

    mirror: Mirror | None = None


class ParameterMirrors:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._places: dict[tuple[Buffer, int, Shape], tuple[Tensor, _Place]] = {}
        self._written: set[Buffer] = set()
        memory.watchers.add(self)

    def open(self, tensor: Tensor) -> Mirror:
        if (place := self._place(tensor)).mirror is None:
            place.mirror = Mirror(tensor.shape)
            place.mirror.show(self._memory.view(tensor))
        return place.mirror

    def show_in(self, tensor: Tensor, mirror: Mirror) -> None:
        """Unless the tensor has a mirror already."""
        if (place := self._place(tensor)).mirror is None:
            place.mirror = mirror
            mirror.show(self._memory.view(tensor))

    def borrow(self, pairs: Sequence[tuple[Tensor, Tensor]], lender: "ParameterMirrors") -> None:
        """From now on, the first tensor of each pair is the same memory as the second, the lender's."""
        here, there = self._memory.device, lender._memory.device
        if {here.target.kind, there.target.kind} != {"cpu"} and here.description != there.description:
            raise UserError(f"nets on {here.description} and {there.description} cannot share; use copy_from")
        for own, lent in pairs:
            if (own.dtype, own.shape, own.strides) != (lent.dtype, lent.shape, lent.strides):
                raise UserError(
                    f"layer '{own.buffer.name.rpartition('/')[0]}': a blob of {own.dtype} {own.shape} "
                    f"cannot share one of {lent.dtype} {lent.shape}; "
                    "make shapes, precision and share_mode agree, or rename the layer"
                )
        for own, lent in pairs:
            self._memory.borrow(own.buffer, lender._memory, lent.buffer)
            self._places[_key(own)] = own, lender._place(lent)

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """Around anything that reads or writes the parameters there."""
        self._push()
        try:
            yield
        finally:
            self._pull()

    @contextmanager
    def on_host(self) -> Iterator[None]:
        """Within that, around a call to the script."""
        self._pull()
        try:
            yield
        finally:
            self._push()

    def before_overwriting(self, buffers: Set[Buffer]) -> None:
        if self._places:
            self._written |= buffers

    def _place(self, tensor: Tensor) -> _Place:
        return self._places.setdefault(_key(tensor), (tensor, _Place()))[1]

    def _push(self) -> None:
        for tensor, place in self._places.values():
            if mirror := place.mirror:
                if mirror.is_changed:
                    self._memory.write(tensor, mirror.take())
                    self._memory.device.synchronize()  # Another net's stream may be the next to read it.
                place.mirror = mirror if mirror.is_held else None

    def _pull(self) -> None:
        self._memory.device.synchronize()
        for tensor, place in self._places.values() if self._written else ():
            if place.mirror and tensor.buffer in self._written:
                place.mirror.show(self._memory.view(tensor))
        self._written.clear()


def _key(tensor: Tensor) -> tuple[Buffer, int, Shape]:
    return tensor.buffer, tensor.offset, tensor.shape
