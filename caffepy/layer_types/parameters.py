"""Learnable blobs, and their sharing within a net and between nets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from caffepy.errors import UserError
from caffepy.program import Job, Role, Shape, Tensor
from caffepy.schema import pb

# Some of a parameter's local rows: a range, or distinct int32 indices among which -1 is skipped.
Rows = range | Tensor


@dataclass(eq=False)
class Parameter:
    name: str  # "layer/index" of its first user
    shape: Shape  # of the whole blob, even if this rank has only some rows
    data: Tensor  # this rank's rows
    filler: pb.FillerParameter
    rows: range | None = None  # of the first axis, if sharded over the ranks
    lr_mult: float = 1.0
    decay_mult: float = 1.0
    is_statistic: bool = False  # kept up to date by its layer, never by the solver
    borrowed: bool = False  # filled and updated by another net
    reshaped_from: "Parameter | None" = None
    touched: Tensor | None = None  # if set, only the local rows that are 1 here are updated

    @property
    def owner(self) -> "Parameter":
        return self.reshaped_from or self

    def update_touched_rows_only(self) -> None:
        """From now on, a row that got no gradient in a step neither decays nor coasts on its momentum."""
        if self.touched is None:  # a layer that is set up again must keep the marks that its updates read
            rows, dtype = self.data.shape[:1], self.data.dtype
            self.touched = Tensor.allocate(f"{self.name} rows", rows, dtype, Role.SOLVER_STATE)


def shard_rows(count: int, rank: int, ranks: int, group: int = 1) -> range:
    """Each `group` of neighbouring rows stays on one rank."""
    groups = count // group
    return range(groups * rank // ranks * group, groups * (rank + 1) // ranks * group)


class ParameterTable:
    """The parameters of one net, in the order of their first use."""

    def __init__(
        self, job: Job, specs: Sequence[pb.LayerParameter], lenders: Mapping[str, Sequence[Parameter]]
    ) -> None:
        """A layer named in `lenders` uses the memory of the parameters listed there."""
        self.owned: list[Parameter] = []
        self._job = job
        self._lenders = lenders
        self._by_name: dict[str, Parameter] = {}
        self._multipliers: dict[tuple[Parameter, str], float] = {}
        self._reshaped = {
            use.name for spec in specs for use in spec.param if use.share_mode == pb.ParamSpec.PERMISSIVE
        }

    def declare(
        self,
        spec: pb.LayerParameter,
        index: int,
        shape: Shape,
        filler: pb.FillerParameter,
        *,
        sharded: bool,
        statistic: bool,
        row_group: int = 1,
    ) -> Parameter:
        use = spec.param[index] if index < len(spec.param) else pb.ParamSpec()
        if use.name in self._by_name and (self._by_name[use.name].borrowed or spec.name not in self._lenders):
            parameter = self._share(self._by_name[use.name], use, shape)
        else:
            parameter = self._create(spec, index, use, shape, filler, sharded, row_group)
            self.owned.append(parameter)
            if use.name:
                self._by_name[use.name] = parameter
        if parameter.owner.rows is not None and not sharded:
            raise UserError(
                f"blob {index} is shared with a layer that shards it over the ranks; "
                "use that layer's type and need_model_parallel here too"
            )
        self._set_multipliers(parameter.owner, use)
        if statistic:
            parameter.owner.is_statistic = True
            parameter.owner.lr_mult = parameter.owner.decay_mult = 0
        return parameter

    def _create(
        self,
        spec: pb.LayerParameter,
        index: int,
        use: pb.ParamSpec,
        shape: Shape,
        filler: pb.FillerParameter,
        sharded: bool,
        row_group: int,
    ) -> Parameter:
        name = f"{spec.name}/{index}"
        if spec.name in self._lenders:
            lent = self._lenders[spec.name]
            if index >= len(lent) or lent[index].shape != shape:
                raise UserError(
                    f"blob {index} has shape {shape}, but the layer whose weights it shares has "
                    f"{[each.shape for each in lent]}; make them agree, or rename one of the layers"
                )
            return Parameter(name, shape, lent[index].data, filler, lent[index].rows, borrowed=True)
        job = self._job
        rows = shard_rows(shape[0], job.rank, job.ranks, row_group) if sharded and job.ranks > 1 else None
        data = Tensor.allocate(
            name,
            shape if rows is None else (len(rows), *shape[1:]),
            job.target.precision.real,
            Role.PARAMETER,
            row_major=bool(use.name) and use.name in self._reshaped,
        )
        data.buffer.managed = any(spec.use_unify_mem)
        return Parameter(name, shape, data, filler, rows)

    def _share(self, owner: Parameter, use: pb.ParamSpec, shape: Shape) -> Parameter:
        if shape == owner.shape:
            return owner
        if use.share_mode != pb.ParamSpec.PERMISSIVE or prod(shape) != prod(owner.shape) or owner.rows:
            raise UserError(
                f"shared parameter '{use.name}' has shape {shape} here but {owner.shape} in {owner.name}; "
                "make them agree (share_mode: PERMISSIVE needs only equal counts)"
            )
        return Parameter(owner.name, shape, owner.data.view(*shape), owner.filler, reshaped_from=owner)

    def _set_multipliers(self, parameter: Parameter, use: pb.ParamSpec) -> None:
        for field, value in use.ListFields():
            if field.name in ("lr_mult", "decay_mult"):
                earlier = self._multipliers.setdefault((parameter, field.name), value)
                if earlier != value:
                    raise UserError(
                        f"shared parameter '{use.name}' has {field.name} {value:g} here "
                        f"but {earlier:g} earlier; make them agree"
                    )
                setattr(parameter, field.name, value)
