"""The cards and libraries that this process finds, as lines of text."""

from caffepy.devices.cuda import compiler, cublas, libraries
from caffepy.devices.cuda.cudnn import Cudnn
from caffepy.devices.cuda.discovery import describe, version_text


def card_lines(gpu_id: int) -> list[str]:
    card = describe(gpu_id)
    return _table(
        {
            "Device id": card.id,
            "Name": card.name,
            "Compute capability": f"{card.capability // 10}.{card.capability % 10}",
            "Total global memory": f"{card.memory_bytes >> 20:,} MiB",
            "Number of multiprocessors": card.multiprocessors,
            "PCI bus id": card.bus_id,
            "Unified memory beyond the card": "yes" if card.pages_on_demand else "no",
        }
    )


def library_lines() -> list[str]:
    cuda, nccl = libraries.cupy(), libraries.nccl()
    blas, dnn = libraries.shared_library("cublas"), libraries.shared_library("cudnn")
    missing = f"missing; {libraries.INSTALL}"
    return _table(
        {
            "CUDA of the driver": version_text(cuda.runtime.driverGetVersion()),
            "CUDA of CuPy": version_text(cuda.runtime.runtimeGetVersion()),
            "NVRTC": compiler.nvrtc_version(cuda.nvrtc),
            "cuBLAS": cublas.version(blas) if blas else missing,
            "cuDNN": libraries.dotted(Cudnn(dnn).version) if dnn else missing,
            "NCCL": libraries.dotted(nccl.get_version()) if nccl else missing,
        }
    )


def _table(rows: dict[str, object]) -> list[str]:
    return [f"{name + ':':32}{value}" for name, value in rows.items()]
