"""cuDNN's backend API: descriptors and their attributes."""

import ctypes
import weakref
from ctypes import POINTER, byref, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from typing import Any

from caffepy.devices.cuda import libraries

PROTOTYPES: libraries.Prototypes = {
    "cudnnGetVersion": (c_size_t,),
    "cudnnGetErrorString": (c_char_p, c_int),
    "cudnnCreate": (c_int, POINTER(c_void_p)),
    "cudnnSetStream": (c_int, c_void_p, c_void_p),
    "cudnnBackendCreateDescriptor": (c_int, c_int, POINTER(c_void_p)),
    "cudnnBackendDestroyDescriptor": (c_int, c_void_p),
    "cudnnBackendSetAttribute": (c_int, c_void_p, c_int, c_int, c_int64, c_void_p),
    "cudnnBackendGetAttribute": (c_int, c_void_p, c_int, c_int, c_int64, POINTER(c_int64), c_void_p),
    "cudnnBackendFinalize": (c_int, c_void_p),
    "cudnnBackendExecute": (c_int, c_void_p, c_void_p, c_void_p),
}


class Kind(IntEnum):
    """CUDNN_BACKEND_*_DESCRIPTOR"""

    POINTWISE = 0
    CONVOLUTION = 1
    ENGINE = 2
    ENGINECFG = 3
    ENGINEHEUR = 4
    EXECUTION_PLAN = 5
    OPERATION_CONVOLUTION_FORWARD = 10
    OPERATION_CONVOLUTION_BACKWARD_FILTER = 11
    OPERATION_CONVOLUTION_BACKWARD_DATA = 12
    OPERATION_POINTWISE = 13
    OPERATION_GEN_STATS = 14
    OPERATIONGRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17


class Type(IntEnum):
    """CUDNN_TYPE_*"""

    HANDLE = 0
    DATA_TYPE = 1
    BOOLEAN = 2
    INT64 = 3
    FLOAT = 4
    VOID_PTR = 6
    CONVOLUTION_MODE = 7
    HEUR_MODE = 8
    NAN_PROPOGATION = 10  # cuDNN's spelling
    NUMERICAL_NOTE = 11
    POINTWISE_MODE = 14
    BACKEND_DESCRIPTOR = 15
    GENSTATS_MODE = 16


class Attribute(IntEnum):
    """CUDNN_ATTR_*"""

    POINTWISE_MODE = 0
    POINTWISE_MATH_PREC = 1
    POINTWISE_NAN_PROPAGATION = 2
    POINTWISE_RELU_LOWER_CLIP_SLOPE = 5
    CONVOLUTION_COMP_TYPE = 100
    CONVOLUTION_CONV_MODE = 101
    CONVOLUTION_DILATIONS = 102
    CONVOLUTION_FILTER_STRIDES = 103
    CONVOLUTION_POST_PADDINGS = 104
    CONVOLUTION_PRE_PADDINGS = 105
    CONVOLUTION_SPATIAL_DIMS = 106
    ENGINEHEUR_MODE = 200
    ENGINEHEUR_OPERATION_GRAPH = 201
    ENGINEHEUR_RESULTS = 202
    ENGINECFG_ENGINE = 300
    EXECUTION_PLAN_HANDLE = 400
    EXECUTION_PLAN_ENGINE_CONFIG = 401
    EXECUTION_PLAN_WORKSPACE_SIZE = 402
    OPERATION_CONVOLUTION_FORWARD_ALPHA = 700
    OPERATION_CONVOLUTION_FORWARD_BETA = 701
    OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702
    OPERATION_CONVOLUTION_FORWARD_W = 703
    OPERATION_CONVOLUTION_FORWARD_X = 704
    OPERATION_CONVOLUTION_FORWARD_Y = 705
    OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706
    OPERATION_CONVOLUTION_BWD_DATA_BETA = 707
    OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708
    OPERATION_CONVOLUTION_BWD_DATA_W = 709
    OPERATION_CONVOLUTION_BWD_DATA_DX = 710
    OPERATION_CONVOLUTION_BWD_DATA_DY = 711
    OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712
    OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713
    OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714
    OPERATION_CONVOLUTION_BWD_FILTER_DW = 715
    OPERATION_CONVOLUTION_BWD_FILTER_X = 716
    OPERATION_CONVOLUTION_BWD_FILTER_DY = 717
    OPERATION_POINTWISE_PW_DESCRIPTOR = 750
    OPERATION_POINTWISE_XDESC = 751
    OPERATION_POINTWISE_BDESC = 752
    OPERATION_POINTWISE_YDESC = 753
    OPERATION_GENSTATS_MODE = 770
    OPERATION_GENSTATS_MATH_PREC = 771
    OPERATION_GENSTATS_XDESC = 772
    OPERATION_GENSTATS_SUMDESC = 773
    OPERATION_GENSTATS_SQSUMDESC = 774
    OPERATIONGRAPH_HANDLE = 800
    OPERATIONGRAPH_OPS = 801
    TENSOR_BYTE_ALIGNMENT = 900
    TENSOR_DATA_TYPE = 901
    TENSOR_DIMENSIONS = 902
    TENSOR_STRIDES = 903
    TENSOR_UNIQUE_ID = 906
    TENSOR_IS_VIRTUAL = 907
    VARIANT_PACK_UNIQUE_IDS = 1000
    VARIANT_PACK_DATA_POINTERS = 1001
    VARIANT_PACK_WORKSPACE = 1003
    ENGINE_NUMERICAL_NOTE = 1303


class Constant(IntEnum):
    """CUDNN_*"""

    DATA_FLOAT = 0
    DATA_BFLOAT16 = 9
    CROSS_CORRELATION = 1
    POINTWISE_ADD = 0
    POINTWISE_MUL = 1
    POINTWISE_SUB = 9
    POINTWISE_RELU_FWD = 100
    PROPAGATE_NAN = 1
    GENSTATS_SUM_SQSUM = 0
    HEUR_MODE_FALLBACK = 2
    HEUR_MODE_A = 3
    NUMERICAL_NOTE_TENSOR_CORE = 0
    NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1
    NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION = 2
    NUMERICAL_NOTE_NONDETERMINISTIC = 4


ELEMENT_TYPES: dict[Type, Any] = dict.fromkeys(Type, c_int) | {
    Type.HANDLE: c_void_p,
    Type.BOOLEAN: c_bool,
    Type.INT64: c_int64,
    Type.FLOAT: c_float,
    Type.VOID_PTR: c_void_p,
    Type.BACKEND_DESCRIPTOR: c_void_p,
}


class CudnnError(RuntimeError):
    pass


class Cudnn:
    def __init__(self, library: Any) -> None:
        self.library = libraries.declare(library, PROTOTYPES)
        self.version: int = library.cudnnGetVersion()
        self._handles: dict[int, c_void_p] = {}

    def handle(self, stream: int) -> int:
        """Each stream has its own."""
        if stream not in self._handles:
            handle = c_void_p()
            self.call("cudnnCreate", byref(handle))
            self.call("cudnnSetStream", handle, stream)
            self._handles[stream] = handle
        return self._handles[stream].value or 0

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise CudnnError(f"{name}: {self.library.cudnnGetErrorString(status).decode()}")


class Descriptor:
    def __init__(self, cudnn: Cudnn, kind: Kind) -> None:
        self._cudnn = cudnn
        self._parts: list[Descriptor] = []  # cuDNN may keep pointing at them
        self.pointer = c_void_p()
        cudnn.call("cudnnBackendCreateDescriptor", kind, byref(self.pointer))
        weakref.finalize(self, cudnn.library.cudnnBackendDestroyDescriptor, self.pointer).atexit = False

    def set(self, attribute: Attribute, kind: Type, *values: object) -> "Descriptor":
        array = (ELEMENT_TYPES[kind] * len(values))(*values)
        self._cudnn.call("cudnnBackendSetAttribute", self.pointer, attribute, kind, len(values), array)
        return self

    def link(self, attribute: Attribute, *parts: "Descriptor") -> "Descriptor":
        self._parts += parts
        return self.set(attribute, Type.BACKEND_DESCRIPTOR, *(part.pointer for part in parts))

    def finalize(self) -> "Descriptor":
        self._cudnn.call("cudnnBackendFinalize", self.pointer)
        return self

    def get(self, attribute: Attribute, kind: Type, most: int) -> list[int]:
        array = (ELEMENT_TYPES[kind] * most)()
        return list(array[: self._get(attribute, kind, array)])

    def get_parts(self, attribute: Attribute, kind: Kind, most: int) -> list["Descriptor"]:
        """cuDNN fills descriptors that the caller has made."""
        parts = [Descriptor(self._cudnn, kind) for _ in range(most)]
        array = (c_void_p * most)(*(part.pointer for part in parts))
        for part in parts:
            part._parts.append(self)
        return parts[: self._get(attribute, Type.BACKEND_DESCRIPTOR, array)]

    def count(self, attribute: Attribute) -> int:
        return self._get(attribute, Type.BACKEND_DESCRIPTOR, None)

    def _get(self, attribute: Attribute, kind: Type, array: "ctypes.Array[Any] | None") -> int:
        count, room = c_int64(), 0 if array is None else len(array)
        self._cudnn.call("cudnnBackendGetAttribute", self.pointer, attribute, kind, room, byref(count), array)
        return count.value
