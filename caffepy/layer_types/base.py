"""The contract that every layer keeps."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import ClassVar, Literal, Protocol

import numpy as np

from caffepy import logs
from caffepy.data.samples import FEW_SAMPLES
from caffepy.errors import UserError
from caffepy.layer_types.affine_parts import Affine
from caffepy.layer_types.fillers import check_filler
from caffepy.layer_types.net_files import NetFiles
from caffepy.layer_types.parameters import Parameter, ParameterTable, Rows
from caffepy.program import Job, Shape, Tensor, Trace, dtypes
from caffepy.runtime import Runtime
from caffepy.schema import pb, where
from caffepy.weights import StoredBlob

MANY = sys.maxsize

Meaning = Literal["logits", "probabilities", "classes"]
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-inf, inf)


@dataclass(frozen=True)
class Records:
    """Where the samples of the current batch came from, for error messages."""

    indices: Tensor  # int64, one per sample
    describe: Callable[[int], str]
    may_hold_labels: bool


@dataclass
class NetContext:
    """What the layers of one net have in common."""

    job: Job
    phase: int
    replicas: int  # ranks that share each batch: all when training, one when testing
    parameters: ParameterTable
    batch_size: int | None = None  # replaces that of every input and data layer
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)  # replace those of Input tops
    sample_shape: Shape | None = None  # stands in for absent data in a dry run
    previous: Mapping[str, "Layer"] = field(default_factory=dict)  # the layers this net is rebuilt from
    lenders: Mapping[str, "Layer"] = field(default_factory=dict)  # those whose weights it shares
    earlier: list["Layer"] = field(default_factory=list)  # its own layers, as far as they are set up
    files: NetFiles = field(default_factory=NetFiles)
    # In a test net, the samples that the latest pass counted in a top that is a mean over only some.
    counts: dict[str, Tensor] = field(default_factory=dict)
    writes_files: bool = True  # False in a trial, whose layers must leave no outputs behind


class ParameterGradients(Protocol):
    def learns(self, parameter: Parameter) -> bool: ...

    def accumulate(self, parameter: Parameter, gradient: Tensor) -> None: ...

    def accumulate_rows(self, parameter: Parameter, rows: Rows, gradient: Tensor) -> None: ...


@dataclass
class Backward:
    """What `Layer.backward` may use. Only the tensors that its ops read are kept in memory for it."""

    bottoms: list[Tensor]
    tops: list[Tensor]
    gradients: list[Tensor | None]  # of the tops; at least one is present
    wanted: list[bool]  # which bottoms need a gradient
    parameters: ParameterGradients

    @property
    def x(self) -> Tensor:
        return self.bottoms[0]

    @property
    def y(self) -> Tensor:
        return self.tops[0]

    @property
    def dy(self) -> Tensor:
        assert self.gradients[0] is not None
        return self.gradients[0]

    def learns(self, parameter: Parameter) -> bool:
        return self.parameters.learns(parameter)

    def accumulate(self, parameter: Parameter, gradient: Tensor) -> None:
        """Adds to a parameter's gradient. Any type and layout will do, and any shape of the same size."""
        self.parameters.accumulate(parameter, gradient)

    def accumulate_rows(self, parameter: Parameter, rows: Rows, gradient: Tensor) -> None:
        """The same for some rows, as packed `real` values, in place of `accumulate`.

        The solver may update the rows at once, so give each only once, and do not read it afterwards.
        If they come as ranges, those of one backward pass must cover all rows."""
        self.parameters.accumulate_rows(parameter, rows, gradient)


class Layer:
    """A layer records ops; it computes nothing, allocates nothing and knows no device.

    Bottoms and gradients arrive in the standard layout and are never written to. One layer serves
    several traces, so `forward` hands tensors to `backward` in `t.saved[self]`, not on `self`.

    With no `backward`, the gradient is derived from the tape of `forward`: see `Trace.derive`.

    The objective is the mean of the ranks' losses. `backward` gives the gradient of their sum."""

    bottom_count: ClassVar[int | range] = 1
    top_count: ClassVar[int | range] = 1
    is_loss: ClassVar[bool] = False  # the first top has weight 1 unless told otherwise, and need not be named
    label_bottoms: ClassVar[tuple[int, ...]] = ()  # arrive as int32, and take no gradient
    keeps_types: ClassVar[bool] = False  # other bottoms arrive as they are, not in the storage type
    keeps_layouts: ClassVar[bool] = False  # bottoms arrive packed in any layout, and gradients as their tops
    differentiable: ClassVar[bool | None] = None  # with no `backward`: whether to derive one; None: if it can
    gathers: ClassVar[bool | None] = None  # whether the tops hold all ranks' samples; None: as the bottoms

    # What general code asks in place of a type's name. `setup` may set the last three.
    gives: ClassVar[Meaning | None] = None  # what the first top holds, if that is certain
    own_fields: ClassVar[tuple[str, ...]] = ()  # change what is learned, so other types refuse them
    weighs_classes: ClassVar[bool] = False  # a loss that follows class_weighting, which other losses refuse
    reads_images: ClassVar[bool] = False  # its transform_param says all that is done to the pixels
    runs_aside: ClassVar[bool] = False  # beside the layers after it, so it should start as early as it can
    runs_user_code: ClassVar[bool] = False  # which may raise, so no weight is updated before its backward
    folds = False  # it has a `weight` with a row for each channel of its one top, and a `bias` or None
    uses_batch_statistics = False  # a sample's result depends on the rest of its batch
    shares_statistics = False  # they are taken over all ranks

    # What the search for likely mistakes asks. `setup` may set all but the first three.
    takes: ClassVar[Meaning | None] = None  # what the first bottom must hold
    rearranges: ClassVar[bool] = False  # its top is its bottom's values in another shape or order
    compares_samples: ClassVar[bool] = False  # so that a batch needs several of one class
    interpolates = False  # its top blends neighbouring values of its bottom
    bounds = UNBOUNDED  # of the first top's values
    has_unit_length = False  # each sample of the first top
    target_bounds = UNBOUNDED  # within which the last bottom's values must lie
    class_count = 0  # of the classes that its labels choose among, if it scores them

    def __init__(self, spec: pb.LayerParameter, context: NetContext) -> None:
        self.spec = spec
        self.name = spec.name
        self.context = context
        self.training = (spec.phase if spec.HasField("phase") else context.phase) == pb.TRAIN
        self.parameters: list[Parameter] = []
        self.state: dict[str, Tensor] = {}  # persistent tensors that a resumed run needs, equal on all ranks
        self.given: dict[int, Tensor] = {}  # tops that no pass computes, so that the caller can write them
        self._earlier_count = len(context.earlier)
        self._earlier_data_layers: tuple[DataLayer, ...] = ()
        for last in context.earlier[-1:]:
            own = (last,) if isinstance(last, DataLayer) else ()
            self._earlier_data_layers = last._earlier_data_layers + own

    @classmethod
    def is_source(cls, spec: pb.LayerParameter) -> bool:
        """Whether it brings samples into the net, so that an Input takes its place for inference."""
        return not spec.bottom

    @classmethod
    def freeze_statistics(cls, spec: pb.LayerParameter) -> None:
        """Sets the fields that make it use its stored statistics in training, and leave them unchanged."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        """Checks the layer's fields, declares its parameters, and gives the shapes of its tops."""
        return [bottoms[0]]

    def prepare(self, t: Trace) -> None:
        """Records what runs once, when the net's parameters are filled."""

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        """The tops, which may be views of the bottoms."""
        raise NotImplementedError

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        """Accumulates the parameters' gradients and gives the bottoms'. Missing ones count as zero."""
        return []

    def bottom_type(self, index: int, t: Trace) -> np.dtype | None:
        """The type to which a bottom is converted, if any."""
        if index in self.label_bottoms:
            return dtypes.INT32
        return None if self.keeps_types else t.storage

    def multiplies(self, bottom: int) -> bool:
        """Whether a bottom goes into a product with a matrix of weights, where it may be rounded."""
        has_matrix = any(sum(size > 1 for size in each.shape) > 1 for each in self.parameters)
        return has_matrix and bottom == 0 and bottom not in self.label_bottoms

    def as_affine(self) -> Affine | None:
        """This layer as a part of the per-channel kernel family, if it is one and so can be fused."""
        return None

    def copied_bottoms(self, top: int) -> Sequence[int]:
        """The bottoms whose values a top holds, moved or retouched, but on their scale and channels."""
        return ()

    def doubts(self, bottoms: list[Shape]) -> Iterator[str]:
        """Ways in which it is set up legally but hardly as meant, each with its remedy."""
        yield from ()

    def adapt_blobs(self, blobs: Sequence[StoredBlob], path: str) -> Sequence[StoredBlob]:
        """What to load in place of the blobs that a file has for this layer, as a fork may store others."""
        return blobs

    def after_step(self, runtime: Runtime, iteration: int) -> None:
        """Occasional work on the host, on every rank, once `iteration` updates are done."""

    def close(self) -> None:
        """Releases files and threads."""

    def add_parameter(
        self,
        shape: Shape,
        filler: pb.FillerParameter | float = 0.0,
        *,
        sharded: bool = False,
        statistic: bool = False,
        row_group: int = 1,
    ) -> Parameter:
        """If it is `sharded`, each `row_group` neighbouring rows stay on one rank."""
        if not isinstance(filler, pb.FillerParameter):
            filler = pb.FillerParameter(value=filler)
        self.require(
            sharded or self.parameters or not self.spec.need_model_parallel,
            f"{self.spec.type} cannot be sharded; need_model_parallel is for "
            "InnerProductSoftmaxWithLoss, LvqLoss, SnpcLoss and DistanceLoss",
        )
        with self.explaining():
            check_filler(filler, shape)
            parameter = self.context.parameters.declare(
                self.spec,
                len(self.parameters),
                shape,
                filler,
                sharded=sharded,
                statistic=statistic,
                row_group=row_group,
            )
        self.parameters.append(parameter)
        return parameter

    def source_of(self, bottom: int) -> "Layer | None":
        """The layer that writes a bottom."""
        nearest_first = reversed(self.context.earlier[: self._earlier_count])
        return next((layer for layer in nearest_first if self.spec.bottom[bottom] in layer.spec.top), None)

    def origins_of(self, bottom: int) -> list["Layer"]:
        """The layers that made the values in a bottom, behind any that only copied them."""
        writer = self.source_of(bottom)
        assert writer
        copied = writer.copied_bottoms(list(writer.spec.top).index(self.spec.bottom[bottom]))
        return [origin for each in copied for origin in writer.origins_of(each)] or [writer]

    def records_before(self) -> Records | None:
        """Those of the last data layer before this one that may give labels, or else of the first."""
        parts = self.name.split("+")  # A fused layer is named after those that it replaces.
        replaced = (layer for layer in self.context.earlier if layer.name in parts)
        first = next(replaced, self) if len(parts) > 1 else self
        found = [layer.records for layer in first._earlier_data_layers if layer.records]
        return [None, *found[:1], *(records for records in found if records.may_hold_labels)][-1]

    def error(self, message: str) -> UserError:
        return layer_error(self.spec, message)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds this layer's place to the messages of code that knows no layers."""
        try:
            yield
        except UserError as error:
            raise self.error(str(error)) from None

    def warn(self, message: str) -> None:
        self._log_once(logs.warning, message)

    def inform(self, message: str) -> None:
        self._log_once(logs.info, message)

    def _log_once(self, log: Callable[[str], None], message: str) -> None:
        """Once in a job, for all layers that have the same to say."""
        if message not in self.context.job.warned:
            self.context.job.warned.add(message)
            log(str(self.error(message)))

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise self.error(message)

    def axis(self, axis: int, shape: Shape) -> int:
        """An axis that may count from the end, checked against the shape."""
        self.require(-len(shape) <= axis < len(shape), f"a bottom of shape {shape} has no axis {axis}")
        return axis % len(shape)


class DataLayer(Layer):
    """A layer that the host feeds before each pass. Each rank takes its own slice of a global stream."""

    bottom_count = 0
    batch_size: int  # per rank
    length: int  # samples in the source
    host_bytes = 0  # of prefetched batches, for the dry run
    position = 0  # in the stream; a snapshot saves it and a test pass sets it
    end = 0  # the position at which reading will stop, if that is known; no shard is fetched for later
    records: Records | None = None

    @property
    def has_source(self) -> bool:
        """False where a shape stands in for data that a dry run lacks."""
        return True

    def preview(self, top: int, most: int = FEW_SAMPLES) -> np.ndarray | None:
        """A top's values for at `most` so many samples, if it can tell them without moving on."""
        return None

    def feed(self, runtime: Runtime) -> None:
        """Writes the batch at `position` to persistent tensors, and moves past all ranks' batches."""
        raise NotImplementedError


def layer_error(spec: pb.LayerParameter, message: str) -> UserError:
    place = f"{where(spec)}: " if where(spec) else ""
    return UserError(f"{place}layer '{spec.name}': {message}")
