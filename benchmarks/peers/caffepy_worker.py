"""caffepy as a peer."""

import os

import numpy as np
from serving import serve

from caffepy.devices import DeviceRequest
from caffepy.net.loading import load_weights
from caffepy.program.ops import Conv, Gemm, Op
from caffepy.schema import read_solver
from caffepy.solver.solver import Solver

request = DeviceRequest(mode="cpu", threads=int(os.environ["OMP_NUM_THREADS"]))
solver = Solver(read_solver("solver.prototxt"), request)
graph, memory = solver.training.graph, solver.runtime.memory
load_weights(graph, solver.runtime, ["weights.caffemodel"])
for tensor, values in zip(graph.layers[0].tensors, np.load("batch.npz").values(), strict=True):
    memory.write(tensor, values)


def step() -> float:
    solver.stepper.advance()
    return float(memory.read(solver.training.step.recent_losses)[0])


def operations(op: Op) -> int:
    """Floating-point operations of a product done the plain way."""
    if isinstance(op, Conv):
        return 2 * op.y.size * op.w.size // op.w.shape[0]
    return 2 * op.c.size * op.a.shape[1] if isinstance(op, Gemm) else 0


def work() -> list[tuple[int, int]]:
    """The operations and the bytes of each op of a step."""
    ops = solver.training.step.passes[0].program.ops
    return [(operations(op), sum(tensor.nbytes for tensor in {*op.reads, *op.writes})) for op in ops]


serve(step, work=work)
