"""Weights that are put once into the form in which a device's products read them, for forward passes."""

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, replace

from caffepy.program import Buffer, Program, Role, Target, Tensor, dtypes
from caffepy.program.dataflow import in_place_of
from caffepy.program.ops import Prepare, Product
from caffepy.runtime import Executable, Runtime


@dataclass(eq=False)
class _Copy:
    """Programs for other shapes may want other forms. They take turns in it, which bounds the memory."""

    source: Buffer
    buffer: Buffer
    form: Hashable = None  # that it holds of the source's present values


@dataclass(eq=False)
class Preparation:
    copy: _Copy
    form: Hashable
    op: Prepare
    executable: Executable | None = None


class PreparedWeights:
    """Those of one net, which all its programs share."""

    def __init__(self) -> None:
        self._copies: dict[Tensor, list[_Copy]] = defaultdict(list)  # several, if products share the weights
        self._sources: set[Buffer] = set()

    def rewrite(self, program: Program, target: Target) -> tuple[Program, list[Preparation]]:
        """Has the products read prepared weights. Give the list to `refresh` before each run."""
        written = {x.buffer.root()[0] for op in program.ops for x in op.writes}
        wanted: dict[Tensor, dict[Hashable, Preparation]] = defaultdict(dict)  # by their forms
        ops = list(program.ops)
        for index, op in enumerate(ops):
            if not isinstance(op, Product):
                continue
            source = op.weights.buffer.root()[0]
            is_constant = source.persistent and source.role is Role.PARAMETER and source not in written
            if is_constant and (layout := target.prepared_layout(op)):
                forms = wanted[op.weights]
                if layout.form not in forms:
                    copy = self._copy(op.weights, len(forms), layout.nbytes)
                    prepared = Tensor(copy.buffer, dtypes.UINT8, (layout.nbytes,), (1,))
                    prepare = Prepare(replace(op, prepared=prepared), layer=op.layer)
                    forms[layout.form] = Preparation(copy, layout.form, prepare)
                prepared = forms[layout.form].op.writes[0]
                ops[index] = in_place_of(op, replace(op, prepared=prepared), target)
        return replace(program, ops=ops), [each for forms in wanted.values() for each in forms.values()]

    def refresh(self, preparations: Sequence[Preparation], runtime: Runtime) -> None:
        for each in preparations:
            if each.copy.form != each.form:
                runtime.memory.watchers.add(self)
                each.executable = each.executable or runtime.load(Program([each.op]))
                each.copy.form = None  # in case this is interrupted
                each.executable.run()
                each.copy.form = each.form

    def before_overwriting(self, buffers: Set[Buffer]) -> None:
        if not self._sources.isdisjoint(buffers):
            for copies in self._copies.values():
                for copy in copies:
                    if copy.source in buffers:
                        copy.form = None

    def _copy(self, weights: Tensor, number: int, nbytes: int) -> _Copy:
        copies, source = self._copies[weights], weights.buffer.root()[0]
        if number == len(copies):
            copies.append(
                _Copy(source, Buffer(f"{source.name} prepared", 0, Role.PARAMETER, persistent=True))
            )
            self._sources.add(source)
        buffer = copies[number].buffer
        buffer.nbytes = max(buffer.nbytes, nbytes)
        return copies[number]
