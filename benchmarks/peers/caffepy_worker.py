"""caffepy as a peer."""

import os
import sys
from pathlib import Path

from caffepy_solver import job_solver, last_loss
from serving import serve

from caffepy.devices import DeviceRequest
from caffepy.diagnose.work import flops
from caffepy.program import Precision

precision = Precision.BF16 if "bf16" in sys.argv[1] else Precision.FP32
request = DeviceRequest(mode="cpu", threads=int(os.environ["OMP_NUM_THREADS"]), precision=precision)
solver = job_solver(Path(), request, precision=precision.name)


def step() -> float:
    solver.stepper.advance()
    return last_loss(solver)


def work() -> list[tuple[int, int]]:
    """The operations and the bytes of each op of a step."""
    ops = solver.training.step.passes[0].program.ops
    return [(flops(op), sum(tensor.nbytes for tensor in {*op.reads, *op.writes})) for op in ops]


serve(step, work=work)
