"""Times one job on the GPU, in caffepy or PyTorch, and prints the result as JSON.

Usage, in the job's folder: gpu_worker.py caffepy|torch|torch-compiled SECONDS [PyTorch's device]
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from caffepy.schema import read_net, read_solver

WEIGHTS = Path("weights.caffemodel")


@dataclass(frozen=True)
class Trainer:
    step: Callable[[], object]  # returns without waiting for the GPU
    loss: Callable[[], float]  # of the last step, which it waits for
    bytes_taken: Callable[[], int]  # as the driver sees it, since CUDA started


def caffepy_trainer() -> Trainer:
    from caffepy.devices import DeviceRequest, open_device
    from caffepy.net.loading import load_weights
    from caffepy.program import Precision
    from caffepy.solver.solver import Solver

    request = DeviceRequest("gpu", precision=Precision.BF16)
    device = open_device(request)
    free = device.available_bytes()
    solver = Solver(read_solver("solver.prototxt"), request)
    graph, memory = solver.training.graph, solver.runtime.memory
    if WEIGHTS.exists():
        load_weights(graph, solver.runtime, [str(WEIGHTS)])
    for tensor, values in zip(graph.layers[0].tensors, np.load("batch.npz").values(), strict=True):
        memory.write(tensor, values)
    losses = solver.training.step.recent_losses
    return Trainer(
        solver.stepper.advance, lambda: float(memory.read(losses)[0]), lambda: free - device.available_bytes()
    )


def torch_trainer(compiled: bool, device: str) -> Trainer:
    import torch
    from torch_head import PlainHead
    from torch_net import TorchNet

    def free_bytes() -> int:
        return int(torch.cuda.mem_get_info()[0]) if device == "cuda" else 0

    torch.backends.cudnn.benchmark = True
    free, spec, batch = free_bytes(), read_net("net.prototxt"), np.load("batch.npz")
    data, label = (torch.from_numpy(batch[name]).to(device) for name in ("data", "label"))
    net: Any = (TorchNet(spec, WEIGHTS) if WEIGHTS.exists() else PlainHead(spec)).to(device)
    if data.dim() == 4:
        net, data = net.to(memory_format=torch.channels_last), data.to(memory_format=torch.channels_last)
    optimizer, model = net.optimizer(read_solver("solver.prototxt")), torch.compile(net) if compiled else net
    last = []

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = model(data, label)
        loss.backward()
        optimizer.step()
        last[:] = [loss.detach()]

    return Trainer(step, lambda: float(last[0]), lambda: free - free_bytes())


def seconds_a_step(trainer: Trainer, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        trainer.step()
    trainer.loss()
    return (time.perf_counter() - start) / steps


def main(kind: str, seconds: str, torch_device: str = "cuda") -> None:
    trainer = caffepy_trainer() if kind == "caffepy" else torch_trainer("compiled" in kind, torch_device)
    trainer.step()
    first_loss = trainer.loss()
    seconds_a_step(trainer, 2)
    steps = max(1, round(float(seconds) / 3 / seconds_a_step(trainer, 2)))
    median = sorted(seconds_a_step(trainer, steps) for _ in range(3))[1]
    print(json.dumps({"seconds": median, "first_loss": first_loss, "bytes": trainer.bytes_taken()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
