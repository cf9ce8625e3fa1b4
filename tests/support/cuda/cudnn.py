"""Stands in for cuDNN's backend API. Its engines have the vices that the device must steer clear of."""

import ctypes
import itertools
from dataclasses import dataclass, field

import numpy as np

from caffepy.devices.cuda.cudnn import ELEMENT_TYPES, Attribute, Constant, Kind, Type
from caffepy.program.dtypes import BFLOAT16, FLOAT32
from tests.support.cuda.calls import NativeLibrary
from tests.support.cuda.memory import as_tf32

_NOT_SUPPORTED = 3000
_DTYPES = {Constant.DATA_FLOAT: FLOAT32, Constant.DATA_BFLOAT16: BFLOAT16}
# The stem of each operation's attributes, what they call x, w and y, and which of those it writes.
_OPERATIONS = {
    Kind.OPERATION_CONVOLUTION_FORWARD: ("FORWARD", ("X", "W", "Y"), 2),
    Kind.OPERATION_CONVOLUTION_BACKWARD_DATA: ("BWD_DATA", ("DX", "W", "DY"), 0),
    Kind.OPERATION_CONVOLUTION_BACKWARD_FILTER: ("BWD_FILTER", ("X", "DW", "DY"), 1),
}
_POINTWISE = {
    Constant.POINTWISE_ADD: np.add,
    Constant.POINTWISE_MUL: np.multiply,
    Constant.POINTWISE_SUB: np.subtract,
    Constant.POINTWISE_RELU_FWD: lambda x, leak: np.where(x > 0, x, leak * x),
}


@dataclass(frozen=True)
class Engine:
    name: str
    milliseconds: float
    notes: tuple = ()
    workspace: int = 0
    rounding: object = np.asarray
    launch_milliseconds: float = 0  # of the host, which a graph does not spend
    pointwise: dict = field(default_factory=dict)  # what it computes in place of _POINTWISE
    clears_sums: bool = True


ENGINES = [
    Engine("narrowing", 1, (Constant.NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,), 0, lambda x: x.astype(BFLOAT16)),
    Engine("narrow sums", 1, (Constant.NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,)),
    Engine("refuses to plan", 1),
    Engine("greedy", 1, (), 1 << 40),
    Engine("refuses to run", 1),
    Engine("refuses capture", 1),
    Engine("atomic", 4, (Constant.NUMERICAL_NOTE_NONDETERMINISTIC,), 64),
    Engine("plain", 5, (), 4096),
    Engine("tensor core", 3, (Constant.NUMERICAL_NOTE_TENSOR_CORE,), 256, as_tf32, launch_milliseconds=10),
]
FUSING_ENGINES = [Engine("fusing", 2, (), 512)]  # offered for a graph of several operations


@dataclass
class Descriptor:
    kind: Kind
    values: dict = field(default_factory=dict)
    final: bool = False

    def __getitem__(self, name):
        [value] = self.values[name]
        return value


class Cudnn(NativeLibrary):
    def __init__(self, runtime):
        super().__init__("cudnn")
        self._runtime = runtime
        self.version = 90000
        self.engines = ENGINES
        self.fusing_engines = FUSING_ENGINES
        self.executed = []

    def cudnnGetVersion(self):
        return self.version

    def cudnnGetErrorString(self, status):
        return b"status %d" % status

    def cudnnCreate(self, handle):
        self._runtime.forbid_capture("creating a cuDNN handle")
        handle[0] = self._runtime.register({})

    def cudnnSetStream(self, handle, stream):
        self._runtime[handle]["stream"] = stream

    def cudnnBackendCreateDescriptor(self, kind, descriptor):
        descriptor[0] = self._runtime.register(Descriptor(Kind(kind)))

    def cudnnBackendDestroyDescriptor(self, descriptor):
        self._runtime.forget(descriptor)

    def cudnnBackendSetAttribute(self, descriptor, attribute, kind, count, array):
        values = list((ELEMENT_TYPES[kind] * count).from_address(array))
        if kind == Type.BACKEND_DESCRIPTOR:
            values = [self._runtime[value] for value in values]
            assert all(part.final for part in values)
        assert not self._runtime[descriptor].final
        self._runtime[descriptor].values[Attribute(attribute).name] = values

    def cudnnBackendFinalize(self, descriptor):
        described = self._runtime[descriptor]
        if described.kind == Kind.ENGINEHEUR:
            graph = described["ENGINEHEUR_OPERATION_GRAPH"]
            offered = self.fusing_engines if len(graph.values["OPERATIONGRAPH_OPS"]) > 1 else self.engines
            engines = offered if described["ENGINEHEUR_MODE"] == Constant.HEUR_MODE_A else []
            described.values["ENGINEHEUR_RESULTS"] = [self._config(graph, engine) for engine in engines]
        if described.kind == Kind.EXECUTION_PLAN:
            engine = described["EXECUTION_PLAN_ENGINE_CONFIG"]["engine"]
            if engine.name == "refuses to plan":
                return _NOT_SUPPORTED
            described.values["EXECUTION_PLAN_WORKSPACE_SIZE"] = [engine.workspace]
        described.final = True

    def cudnnBackendGetAttribute(self, descriptor, attribute, kind, room, count, array):
        assert self._runtime[descriptor].final
        values = self._runtime[descriptor].values[Attribute(attribute).name]
        count[0] = len(values)
        for index, value in enumerate(values[:room]):
            slots = (ELEMENT_TYPES[kind] * room).from_address(array)
            if kind == Type.BACKEND_DESCRIPTOR:
                filled = self._runtime[slots[index]]
                assert filled.kind == value.kind
                filled.values, filled.final = value.values, True
            else:
                slots[index] = value

    def cudnnBackendExecute(self, handle, plan, pack):
        plan, pack = self._runtime[plan], self._runtime[pack]
        assert plan.final and pack.final
        config = plan["EXECUTION_PLAN_ENGINE_CONFIG"]
        engine, operations = config["engine"], config["graph"].values["OPERATIONGRAPH_OPS"]
        stream = self._runtime[handle]["stream"]
        is_captured = self._runtime[stream].capture is not None
        if engine.name == "refuses to run" or (engine.name == "refuses capture" and is_captured):
            return _NOT_SUPPORTED
        addresses = dict(
            zip(
                pack.values["VARIANT_PACK_UNIQUE_IDS"], pack.values["VARIANT_PACK_DATA_POINTERS"], strict=True
            )
        )
        arrays = self._arrays(operations, addresses)
        workspace = pack["VARIANT_PACK_WORKSPACE"]
        assert workspace % 16 == 0 and self._runtime.memory.kind(workspace, engine.workspace) == "device"

        def run():
            ctypes.memset(workspace, 0xFF, engine.workspace)
            self._runtime.clock += max(engine.milliseconds, 0 if is_captured else engine.launch_milliseconds)
            self.executed.append(engine.name)
            with np.errstate(all="ignore"):
                for operation in operations:
                    operate(operation, lambda tensor: arrays[tensor["TENSOR_UNIQUE_ID"]], engine)

        self._runtime.enqueue(stream, run)

    def _config(self, graph, engine):
        described = Descriptor(Kind.ENGINE, {"ENGINE_NUMERICAL_NOTE": engine.notes})
        return Descriptor(
            Kind.ENGINECFG, {"ENGINECFG_ENGINE": [described], "engine": [engine], "graph": [graph]}
        )

    def _arrays(self, operations, addresses):
        """By id."""
        parts = [part for operation in operations for [part] in operation.values.values()]
        tensors = {x["TENSOR_UNIQUE_ID"]: x for x in parts if getattr(x, "kind", None) == Kind.TENSOR}
        virtual = {key for key, x in tensors.items() if "TENSOR_IS_VIRTUAL" in x.values}
        assert tensors.keys() - virtual == addresses.keys()
        arrays = {key: self._array(tensors[key], address) for key, address in addresses.items()}
        if len(operations) > 1:  # a real engine writes one tile while it reads others
            x = arrays[operations[0]["OPERATION_CONVOLUTION_FORWARD_X"]["TENSOR_UNIQUE_ID"]]
            written = [each.values.get("OPERATION_POINTWISE_YDESC", []) for each in operations]
            ids = {y["TENSOR_UNIQUE_ID"] for ys in written for y in ys} - virtual
            assert not any(np.may_share_memory(arrays[key], x) for key in ids), "a result lies on the input"
        return arrays | {key: np.empty(tensors[key].values["TENSOR_DIMENSIONS"], FLOAT32) for key in virtual}

    def _array(self, tensor, address):
        assert address % tensor["TENSOR_BYTE_ALIGNMENT"] == 0, "the address is less aligned than promised"
        shape, strides = tensor.values["TENSOR_DIMENSIONS"], tensor.values["TENSOR_STRIDES"]
        return self._runtime.memory.array(address, _DTYPES[tensor["TENSOR_DATA_TYPE"]], shape, strides)


def operate(operation, array, engine):
    if operation.kind == Kind.OPERATION_POINTWISE:
        settings = operation["OPERATION_POINTWISE_PW_DESCRIPTOR"]
        if "OPERATION_POINTWISE_BDESC" in operation.values:
            second = array(operation["OPERATION_POINTWISE_BDESC"]).astype(float)
        else:
            [second] = settings.values.get("POINTWISE_RELU_LOWER_CLIP_SLOPE", [0])
        function = (_POINTWISE | engine.pointwise)[settings["POINTWISE_MODE"]]
        x, y = (array(operation[f"OPERATION_POINTWISE_{name}DESC"]) for name in "XY")
        y[...] = function(x.astype(float), second)
    elif operation.kind == Kind.OPERATION_GEN_STATS:
        x, *sums = (array(operation[f"OPERATION_GENSTATS_{name}DESC"]) for name in ("X", "SUM", "SQSUM"))
        for power, total in enumerate(sums, 1):
            start = 0 if engine.clears_sums else total
            total[...] = start + (x.astype(float) ** power).sum((0, 2, 3), keepdims=True)
    else:
        stem, names, written = _OPERATIONS[operation.kind]
        *tensors, geometry, alpha, beta = (
            operation[f"OPERATION_CONVOLUTION_{stem}_{name}"]
            for name in (*names, "CONV_DESC", "ALPHA", "BETA")
        )
        arrays = list(map(array, tensors))
        result = alpha * convolve([engine.rounding(x).astype(float) for x in arrays], written, geometry)
        arrays[written][...] = result + beta * arrays[written].astype(float) if beta else result


def convolve(operands, written, geometry):
    """The one of (x, w, y) that `written` numbers, from the other two. Axes are N, C, H, W."""
    assert geometry["CONVOLUTION_CONV_MODE"] == Constant.CROSS_CORRELATION
    assert (
        geometry["CONVOLUTION_COMP_TYPE"] == Constant.DATA_FLOAT and geometry["CONVOLUTION_SPATIAL_DIMS"] == 2
    )
    names = ("PRE_PADDINGS", "POST_PADDINGS", "FILTER_STRIDES", "DILATIONS")
    before, after, stride, dilation = (np.array(geometry.values[f"CONVOLUTION_{name}"]) for name in names)
    operands[written] = np.zeros(operands[written].shape)
    x, w, y = operands
    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    assert (
        y.shape[2:] == (padded.shape[2:] - dilation * (np.array(w.shape[2:]) - 1) - 1) // stride + 1
    ).all()
    groups = x.shape[1] // w.shape[1]
    images = padded.reshape(len(x), groups, -1, *padded.shape[2:])
    filters, outputs = w.reshape(groups, -1, *w.shape[1:]), y.reshape(len(y), groups, -1, *y.shape[2:])
    for i, j in itertools.product(*map(range, w.shape[2:])):
        seen = images[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][
            ..., : y.shape[2], : y.shape[3]
        ]
        if written == 0:
            seen += np.einsum("ngkhw,gkc->ngchw", outputs, filters[..., i, j])
        elif written == 1:
            filters[..., i, j] = np.einsum("ngkhw,ngchw->gkc", outputs, seen)
        else:
            outputs += np.einsum("ngchw,gkc->ngkhw", seen, filters[..., i, j])
    unpadded = images.reshape(padded.shape)[..., before[0] :, before[1] :][..., : x.shape[2], : x.shape[3]]
    return (unpadded, w, y)[written]
