"""What the device assumes of NVIDIA's libraries, against their headers and CuPy's own signatures."""

import ctypes
import inspect
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import caffepy
from caffepy.devices.cuda import context, cublas, cudnn, discovery, libraries
from tests.support.cuda import kernels, nccl, runtime
from tests.support.cuda.fixtures import needs_wheels

pytestmark = needs_wheels

CONSTANTS = {
    **{f"CUDNN_BACKEND_{each.name}_DESCRIPTOR": each for each in cudnn.Kind},
    **{f"CUDNN_TYPE_{each.name}": each for each in cudnn.Type},
    **{f"CUDNN_ATTR_{each.name}": each for each in cudnn.Attribute},
    **{f"CUDNN_{name}": each for name, each in cudnn.Constant.__members__.items()},
    **cublas.Constant.__members__,
    "cudaErrorMemoryAllocation": context._OUT_OF_MEMORY,
    "cudaErrorInsufficientDriver": discovery._INSUFFICIENT_DRIVER,
    "cudaErrorNoDevice": discovery._NO_DEVICE,
}


def include_folders():
    import nvidia

    folders = [folder for root in nvidia.__path__ for folder in Path(root).glob("*/include")]
    for header in ("cudnn.h", "cublas_v2.h", "crt/host_config.h", "nv/target"):
        if not any((folder / header).exists() for folder in folders):
            pytest.skip(f"needs {header}; see .ci/requirements.txt")
    return [f"-I{folder}" for folder in folders]


def compile_as_c(text, *flags):
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-x", "c", *include_folders(), *flags, "-"]
    text = f"#include <cublas_v2.h>\n#include <cudnn.h>\n{text}"
    return subprocess.run(command, input=text, text=True, capture_output=True)


def assertions(constants):
    return "".join(
        f'_Static_assert({name} == {int(value)}, "{name}");\n' for name, value in constants.items()
    )


def test_constants_match_the_headers():
    result = compile_as_c(assertions(CONSTANTS), "-fsyntax-only")
    assert result.returncode == 0, result.stderr
    assert compile_as_c(assertions({"CUBLAS_OP_T": 0}), "-fsyntax-only").returncode


def width_in_c(declaration):
    """Handles and descriptors are pointers; the other names that end in _t are enums."""
    if re.search(r"\*|Handle_t|Descriptor_t|Stream_t", declaration):
        return "pointer"
    assert not re.search(r"float|double", declaration)
    return 8 if re.search(r"int64_t|long long|size_t", declaration) else 4


def width_in_ctypes(kind):
    is_pointer = kind in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(kind, ctypes._Pointer)
    return "pointer" if is_pointer else ctypes.sizeof(kind)


def test_prototypes_match_the_headers_and_the_libraries_export_them():
    headers = compile_as_c("", "-E", "-P").stdout
    for library, prototypes in ("cublas", cublas.PROTOTYPES), ("cudnn", cudnn.PROTOTYPES):
        libraries.declare(libraries.shared_library(library), prototypes)
        for name, types in prototypes.items():
            result, parameters = re.search(rf"[;}}]([^;{{}}]*)\b{name}\(([^)]*)\);", headers).groups()
            declared = [result, *(each for each in parameters.split(",") if each != "void")]
            assert list(map(width_in_ctypes, types)) == list(map(width_in_c, declared)), name


def test_the_order_of_gemm_s_arguments():
    headers = compile_as_c("", "-E", "-P").stdout
    order = (
        "handle transa transb m n k alpha A Atype lda strideA B Btype ldb strideB beta C Ctype ldc strideC"
    )
    order = [*order.split(), "batchCount", "computeType", "algo"]
    unbatched = [name for name in order if not name.startswith(("stride", "batch"))]
    for name, assumed in ("cublasGemmStridedBatchedEx", order), ("cublasGemmEx", unbatched):
        assert re.findall(r"(\w+)[,)]", re.search(rf"\b{name}\([^)]*\)", headers)[0]) == assumed


def real_modules():
    cuda = libraries.cupy()
    return {
        "runtime": (cuda.runtime, runtime.Runtime),
        "driver": (cuda.driver, kernels.Driver),
        "nvrtc": (cuda.nvrtc, kernels.Nvrtc),
        "nccl": (libraries.nccl(), nccl.Nccl),
        "communicator": (libraries.nccl().NcclCommunicator, nccl.NcclCommunicator),
    }


def cython_parameters(function):
    """(name, Python type, whether optional), from the signature that Cython leaves in the docstring."""
    parameters = []
    for each in filter(None, re.search(r"\((.*?)\)", function.__doc__)[1].split(", ")):
        *kind, name = each.partition("=")[0].split()
        python = {"str": str, "bytes": bytes}.get(kind[-1], int) if kind else inspect.Parameter.empty
        parameters.append((name, python, "=" in each))
    return [parameter for parameter in parameters if parameter[0] != "self"]


def python_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    own = ("self", "runtime")
    return [(p.name, p.annotation, p.default is not p.empty) for p in parameters if p.name not in own]


@pytest.mark.parametrize("owner", ["runtime", "driver", "nvrtc", "nccl", "communicator"])
def test_all_that_is_used_of_cupy_exists_and_is_called_as_the_stand_ins_are(owner):
    real, stand_in = real_modules()[owner]
    package = Path(caffepy.__file__).parent
    source = "".join(
        path.read_text() for path in [*package.glob("devices/cuda/*.py"), package / "comm/nccl.py"]
    )
    pattern = r"\b_?nccl\.(?!queue|stream)(\w+)" if owner == "nccl" else rf"\b_?{owner}\.(\w+)"
    used = set(re.findall(pattern, source)) - {"available"}
    used |= {name for name in vars(stand_in) if name.startswith("NCCL_")}
    assert used
    for name in used:
        genuine = getattr(real, name)
        if isinstance(genuine, int):
            assert genuine == getattr(stand_in, name), name
        elif name == "NcclCommunicator":
            assert cython_parameters(genuine)[:3] == python_parameters(nccl.NcclCommunicator.__init__)
        elif not isinstance(genuine, type):
            assert cython_parameters(genuine) == python_parameters(getattr(stand_in, name)), name
