"""One rank of a data-parallel job in caffepy or in PyTorch's DDP. Rank 0 takes the orders of process.py."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from caffepy_solver import job_solver

from caffepy import comm
from caffepy.diagnose.timing import Timeline
from caffepy.program.ops import AwaitBuckets, ReduceBucket
from caffepy.runtime.opening import device_request
from caffepy.schema import read_net, read_solver

Orders = dict[str, Callable[[], object]]


def caffepy_orders(comm_mode: str = "BATCH_WISE") -> Orders:
    solver = job_solver(Path(), device_request(cpu=True), comm_mode=comm_mode)
    executable = solver.runtime.load(solver.training.step.passes[0].program)
    ops = executable.program.ops
    reductions = [index for index, op in enumerate(ops) if isinstance(op, ReduceBucket | AwaitBuckets)]

    def reduce() -> int:
        """The step's communication with nothing else going on. Gives the number of buckets."""
        for index in reductions:
            executable.run(index, index + 1)
        return len(reductions) - 1

    def wait() -> float:
        """How long the rank that finishes backward last then waits for its gradients."""
        timeline = Timeline(solver.runtime, by_layer=False).record(solver.stepper.advance, 1)
        return min(comm.world().allgather_object(timeline.mean_ms("wait") / 1000))

    def step() -> None:
        solver.stepper.advance()

    return {"step": step, "reduce": reduce, "wait": wait}


def torch_orders(layout_name: str) -> Orders:
    import torch
    from torch_net import TorchNet

    world, layout = comm.world(), getattr(torch, layout_name)
    torch.set_flush_denormal(True)
    net = TorchNet(read_net("net.prototxt"), "weights.caffemodel").to(memory_format=layout)
    optimizer = net.optimizer(read_solver("solver.prototxt"))
    if world.size > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        meeting = f"file://{os.getcwd()}/meeting-{world.broadcast_object(os.getpid())}"
        torch.distributed.init_process_group("gloo", meeting, rank=world.rank, world_size=world.size)
        net = torch.nn.parallel.DistributedDataParallel(
            net, gradient_as_bucket_view=True, broadcast_buffers=False
        )
    batch = np.load("batch.npz")
    data, label = torch.from_numpy(batch["data"]).to(memory_format=layout), torch.from_numpy(batch["label"])

    def step() -> None:
        optimizer.zero_grad()
        net(data, label).backward()
        optimizer.step()

    return {"step": step}


def main() -> None:
    world = comm.world()
    framework, *settings = sys.argv[1:]
    orders = {"caffepy": caffepy_orders, "torch": torch_orders}[framework](*settings)
    while line := world.broadcast_object(sys.stdin.readline() if world.rank == 0 else ""):
        name, count = json.loads(line)
        results = []
        for _ in range(count):
            start = time.perf_counter()
            value = orders[name]()
            results.append((time.perf_counter() - start, value))
        if world.rank == 0:
            print(json.dumps(results), flush=True)


with comm.shared_fate():
    main()
