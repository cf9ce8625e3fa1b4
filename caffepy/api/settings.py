"""pycaffe's process-wide settings. They apply to the nets and solvers made afterwards."""

import secrets
import time
from dataclasses import dataclass, replace

from caffepy import comm
from caffepy.devices import DeviceRequest, open_device
from caffepy.layer_types import layer_classes
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.runtime.opening import device_request
from caffepy.schema import pb

TRAIN, TEST = int(pb.TRAIN), int(pb.TEST)


@dataclass
class _Settings:
    on_gpu: bool = False
    gpu_id: int | None = None
    next_seed: int | None = None


_settings = _Settings()


def set_mode_cpu() -> None:
    _settings.on_gpu = False


def set_mode_gpu() -> None:
    _settings.on_gpu = True


def set_device(device_id: int) -> None:
    """The GPU of this process. Without it, the k-th rank of a node takes GPU k."""
    _settings.gpu_id = device_id


def set_random_seed(seed: int) -> None:
    _settings.next_seed = seed


def solver_count() -> int:
    return comm.world().size


def solver_rank() -> int:
    return comm.world().rank


def layer_type_list() -> list[str]:
    return list(layer_classes())


def init_log(level: int = 0, stderr: bool = True) -> None:
    """A level above 0 leaves only errors in the log."""
    from caffepy.logs import mute

    mute(level > 0 or not stderr or comm.world().rank > 0)


class Timer:
    """Wall time. Passes return only when the device has finished them."""

    def __init__(self) -> None:
        self._started, self.ms = 0.0, 0.0

    def start(self) -> None:
        self._started = time.perf_counter()

    def stop(self) -> None:
        self.ms = 1000 * (time.perf_counter() - self._started)


def current_request(solver: pb.SolverParameter | None = None) -> DeviceRequest:
    if not _settings.on_gpu:
        return replace(device_request(cpu=True, solver=solver), gpu_ids=())
    chosen = _settings.gpu_id
    return device_request(gpu=[] if chosen is None else [chosen] * comm.world().size, solver=solver)


def take_seed() -> int | None:
    """Each net gets other random numbers, and the same ones after the same `set_random_seed`."""
    seed = _settings.next_seed
    if seed is not None:
        _settings.next_seed = seed + 1
    return seed


def new_runtime() -> Runtime:
    """For a net of this rank alone. It shares nothing with another, so each may run in its own thread."""
    device, seed = open_device(current_request()), take_seed()
    return Runtime(device, Job(device.target, seed=secrets.randbits(31) if seed is None else seed))
