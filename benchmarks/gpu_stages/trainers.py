"""Times a job's training step on the GPU, in caffepy or in PyTorch, with the batch already there."""

import gc
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from peers.caffepy_solver import job_solver, last_loss

from caffepy.devices import DeviceRequest, open_device
from caffepy.program import Precision
from caffepy.schema import read_net, read_solver

CAFFEPY, UNFUSED = OURS = "caffepy", "caffepy without cuDNN's fusion"
EAGER, COMPILED = "eager PyTorch", "compiled PyTorch"


@dataclass(frozen=True)
class Trainer:
    step: Callable[[], object]  # returns without waiting for the GPU
    loss: Callable[[], float]  # of the last step, which it waits for
    bytes_taken: Callable[[], int]  # as the driver sees it, since before the net was made


@dataclass(frozen=True)
class Timing:
    seconds: float
    first_loss: float
    bytes_taken: int


def gpu_request(precision: str) -> DeviceRequest:
    return DeviceRequest("gpu", precision=Precision[precision])


def turn_fusion_off() -> None:
    os.environ["CAFFEPY_CUDNN_FUSION"] = "0"


def caffepy_trainer(job: Path, precision: str) -> Trainer:
    device = open_device(gpu_request(precision))
    free = device.available_bytes()
    solver = job_solver(job, gpu_request(precision))

    def loss() -> float:
        solver.stepper.check()  # after an error the updates are skipped, which would look fast
        return last_loss(solver)

    return Trainer(solver.stepper.advance, loss, lambda: free - device.available_bytes())


def release_torch_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def torch_trainer(job: Path, precision: str, is_compiled: bool, rehearse: bool) -> Trainer:
    import torch
    from peers.torch_net import TorchNet

    device = "cpu" if rehearse else "cuda"

    def free_bytes() -> int:
        return 0 if rehearse else int(torch.cuda.mem_get_info()[0])

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    free, batch = free_bytes(), np.load(job / "batch.npz")
    net = TorchNet(read_net(job / "net.prototxt"), job / "weights.caffemodel")
    net = net.to(device, memory_format=torch.channels_last)
    data = torch.from_numpy(batch["data"]).to(device, memory_format=torch.channels_last)
    label = torch.from_numpy(batch["label"]).to(device)
    optimizer = net.optimizer(read_solver(job / "solver.prototxt"))
    model = torch.compile(net, backend="eager" if rehearse else "inductor") if is_compiled else net
    last = []

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "BF16"):
            loss = model(data, label)
        loss.backward()
        optimizer.step()
        last[:] = [loss.detach()]

    def bytes_taken() -> int:
        release_torch_memory()  # the workspaces that cudnn.benchmark tried
        step()
        return free - free_bytes()

    return Trainer(step, lambda: float(last[0]), bytes_taken)


def seconds_a_step(trainer: Trainer, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        trainer.step()
    trainer.loss()
    return (time.perf_counter() - start) / steps


def measure(job: Path, framework: str, precision: str, seconds: float, rehearse: bool) -> Timing:
    if framework == UNFUSED:
        turn_fusion_off()
    if framework in OURS:
        return time_steps(caffepy_trainer(job, precision), seconds)
    import torch

    timing = time_steps(torch_trainer(job, precision, framework == COMPILED, rehearse), seconds)
    # This process stays, while the next case has the card to itself.
    torch.compiler.reset()
    release_torch_memory()
    return timing


def compile_ahead(job: Path, precision: str, share_of_the_card: float, rehearse: bool) -> None:
    import torch

    if not rehearse:
        torch.cuda.set_per_process_memory_fraction(share_of_the_card)  # cudnn.benchmark would take all
    measure(job, COMPILED, precision, 0, rehearse)


def time_steps(trainer: Trainer, seconds: float) -> Timing:
    """The median of three runs of steps, which take `seconds` together."""
    trainer.step()
    first_loss = trainer.loss()
    trainer.step()  # captures the CUDA graph
    steps = max(1, round(seconds / 3 / seconds_a_step(trainer, 2)))
    median = statistics.median(seconds_a_step(trainer, steps) for _ in range(3))
    return Timing(median, first_loss, trainer.bytes_taken())
