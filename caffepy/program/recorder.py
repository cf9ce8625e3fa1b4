"""Collects ops into a program, and checks kernel calls against their C++ declarations."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from caffepy import kernels
from caffepy.program import dtypes
from caffepy.program.error_sites import ErrorSite
from caffepy.program.job import Job, purpose_key
from caffepy.program.ops import Host, Kernel, Op, Program, Stage
from caffepy.program.tape import Rule, Tape
from caffepy.program.tensor import Buffer, Role, Tensor

_FIXED_TYPES = {"u8": dtypes.UINT8, "i32": dtypes.INT32, "i64": dtypes.INT64, "double": dtypes.FLOAT64}


class Recorder:
    def __init__(self, job: Job, *, replicas: int = 1) -> None:
        """`replicas` ranks share each batch."""
        self.job = job
        self.replicas = replicas
        self.gathered = False  # every rank has the same, whole batch, so that `replicas` is one
        self.storage = job.target.precision.storage
        self.real = job.target.precision.real
        self.ops: list[Op] = []
        self.kept: set[Buffer] = set()
        self.layer, self.node, self.stage, self.aside = "", -1, Stage.FORWARD, False
        self.moves_statistics = True  # off to repeat a pass without counting its batch twice
        # What a layer's forward hands to its backward: `t.saved[self].mask = mask`.
        self.saved: defaultdict[object, SimpleNamespace] = defaultdict(SimpleNamespace)
        self.tape: Tape | None = None  # set while a layer with no backward of its own is traced

    def program(self) -> Program:
        return Program(self.ops, self.kept)

    @contextmanager
    def storing(self, dtype: np.dtype) -> Iterator[None]:
        """Has another storage type for a while."""
        usual, self.storage = self.storage, dtype
        try:
            yield
        finally:
            self.storage = usual

    @contextmanager
    def taping(self, tape: Tape | None) -> Iterator[None]:
        """Has another tape for a while or, for ops that one rule will stand for, none."""
        usual, self.tape = self.tape, tape
        try:
            yield
        finally:
            self.tape = usual

    def empty(
        self, shape: Sequence[int], dtype: np.dtype | None = None, *, row_major: bool = False
    ) -> Tensor:
        """A new tensor, in the standard layout and the storage type unless told otherwise."""
        dtype = self.storage if dtype is None else dtype
        return Tensor.allocate(
            self.layer, shape, dtype, Role.ACTIVATION, persistent=False, row_major=row_major
        )

    def like(self, x: Tensor, *, reuse: bool = False) -> Tensor:
        """A new tensor laid out as `x`. With `reuse`, the op that writes it reads each element of `x`
        only before writing that element, so the two may share memory if `x` is not needed later."""
        y = self.empty(x.shape, x.dtype)
        if not x.is_packed:
            return y
        if reuse and x.is_whole:
            y.buffer.may_reuse = x.buffer
        return y.strided(x.shape, x.strides)

    def constant(self, values: np.ndarray) -> Tensor:
        """A small row-major table, uploaded once."""
        table = Tensor.allocate(self.layer, values.shape, values.dtype, Role.WORKSPACE, row_major=True)
        table.buffer.initial = values.copy()
        return table

    def keep(self, x: Tensor) -> None:
        """Leaves `x` readable after the program has run."""
        self.kept.add(x.buffer)

    def emit(self, op: Op) -> None:
        op.layer, op.node, op.stage, op.aside = self.layer, self.node, self.stage, self.aside
        if nbytes := self.job.target.workspace(op):
            op.workspace = Tensor.allocate(
                self.layer, (nbytes,), dtypes.UINT8, Role.WORKSPACE, persistent=False
            )
        self.ops.append(op)
        if self.tape:
            self.tape.note(op)

    def derive(self, y: Tensor, *rules: tuple[Tensor | None, Rule], any_layout: bool = False) -> Tensor:
        """Tells the tape how `y`, which was just written, passes its gradient to each (operand, rule).

        A rule gets the gradient in the type and layout of `y`, unless it can do with `any_layout`.
        With no rules, `y` counts as a constant. Returns y."""
        if self.tape:
            self.tape.derive(y, [(x, rule) for x, rule in rules if x], any_layout)
        return y

    def kernel(self, name: str, extent: int | Sequence[int], /, **arguments: Any) -> None:
        """Calls a kernel over `extent`: a count for Map, otherwise (rows, cols)."""
        signature = kernels.signature(name)
        sizes = {"count": extent} if isinstance(extent, int) else {"rows": extent[0], "cols": extent[1]}
        if not all(sizes.values()) and signature.skeleton != "Sums":
            return
        given: dict[str, Any] = {
            key: value for key, value in (sizes | arguments).items() if value is not None
        }
        if unknown := given.keys() - signature.arguments.keys():
            raise TypeError(f"kernel {name} has no argument {', '.join(sorted(unknown))}")
        pointers = {
            key: given[key] for key, field in signature.arguments.items() if field.access and key in given
        }
        types = {key: signature.arguments[key].type for key in pointers}
        storage = next((pointers[key].dtype for key in pointers if types[key] == "T"), self.real)
        expected = _FIXED_TYPES | {"T": storage, "real": dtypes.real_of(storage)}
        for key, tensor in pointers.items():
            if storage not in dtypes.FLOATS or tensor.dtype != expected.get(types[key], tensor.dtype):
                raise TypeError(f"kernel {name} takes {key} as {types[key]}, not {tensor.dtype}")
        self.emit(Kernel(signature, storage, given))

    def host(
        self,
        function: Callable[..., Sequence[np.ndarray] | None],
        inputs: Sequence[Tensor] = (),
        outputs: Sequence[Tensor] = (),
    ) -> None:
        """Calls Python in the middle of the program. The device waits for it."""
        self.emit(Host(function, list(inputs), list(outputs)))

    def random(self, purpose: str, *, every_pass: bool = True) -> dict[str, Any]:
        """The arguments of a kernel's `Random`."""
        return {"clock": self.job.clock, "purpose": purpose_key(purpose), "every_pass": every_pass}

    def first_index(self, size: int) -> int:
        """Where this rank's `size` elements start among those of the whole batch."""
        return self.job.rank * size if self.replicas > 1 else 0

    def error_site(self, explain: Callable[[int, int], str]) -> dict[str, Any]:
        """The `errors` and `site` arguments of a kernel that can `fail(errors, site, value, index)`."""
        return {"errors": self.job.errors, "site": self.job.error_sites.add(ErrorSite(explain, self.stage))}
