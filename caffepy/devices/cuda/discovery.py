"""Which GPUs there are, and which of them a rank takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from caffepy.devices.cuda import libraries
from caffepy.errors import UserError

_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100


@dataclass(frozen=True)
class Card:
    id: int
    name: str
    capability: int  # 90 for 9.0
    multiprocessors: int
    memory_bytes: int
    bus_id: str
    pages_on_demand: bool  # managed memory may exceed the card, and can be prefetched


class NoGpu(UserError):
    """The machine shows no GPU at all, as opposed to one that cannot be used."""


def count_gpus() -> int:
    """At least one; otherwise the error says what is missing."""
    if not libraries.has_driver():
        raise NoGpu("no NVIDIA driver is installed (in a container, start it with --gpus all)")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        raise NoGpu("CUDA_VISIBLE_DEVICES hides every GPU")
    runtime = libraries.cupy().runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            raise NoGpu(f"the driver finds no GPU{_visibility()}") from None
        if error.status == _INSUFFICIENT_DRIVER:
            raise UserError(
                f"the NVIDIA driver supports CUDA {version_text(runtime.driverGetVersion())}, "
                "but CuPy was built "
                f"for {version_text(runtime.runtimeGetVersion())}; update the driver, or uninstall CuPy and "
                f"{libraries.INSTALL}"
            ) from None
        raise UserError(f"CUDA does not start ({error}); check that nvidia-smi works") from None


def describe(gpu_id: int) -> Card:
    runtime = libraries.cupy().runtime
    properties = runtime.getDeviceProperties(gpu_id)
    return Card(
        gpu_id,
        properties["name"].decode(),
        10 * properties["major"] + properties["minor"],
        properties["multiProcessorCount"],
        properties["totalGlobalMem"],
        runtime.deviceGetPCIBusId(gpu_id),
        bool(runtime.deviceGetAttribute(runtime.cudaDevAttrConcurrentManagedAccess, gpu_id)),
    )


def choose_gpu(
    ids: Sequence[int], count: int, rank: int, ranks: int, local_rank: int, local_ranks: int
) -> int:
    """The k-th rank of a node takes the k-th id. A list as long as the whole job is indexed by rank."""
    if count == 1 and local_ranks > 1:
        return 0  # Slurm shows each task only its own GPU. Ranks that really share one are refused later.
    if not ids and local_ranks > count:
        raise UserError(
            f"{local_ranks} ranks run on a node with {count} GPUs{_visibility()}; start one per GPU"
        )
    if ids and len(ids) < local_ranks:
        raise UserError(
            f"{local_ranks} ranks run on this node, but only GPU {','.join(map(str, ids))} is named; "
            "list one for each rank in --gpu or device_id, or list none"
        )
    chosen = ids[rank if len(ids) == ranks else local_rank] if ids else local_rank
    check_id(chosen, count)
    return chosen


def check_id(gpu_id: int, count: int) -> None:
    if not 0 <= gpu_id < count:
        known = "only GPU 0" if count == 1 else f"GPUs 0 to {count - 1}"
        raise UserError(
            f"there is no GPU {gpu_id}: this node has {known}{_visibility()}; change --gpu or device_id"
        )


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _visibility() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f" (numbered from 0 within CUDA_VISIBLE_DEVICES={visible})"
