"""The solver of `caffepy train`, set up for a folder that `write_job` wrote."""

from pathlib import Path

import numpy as np

from caffepy.devices import DeviceRequest
from caffepy.schema import pb, read_solver
from caffepy.solver.solver import Solver


def job_solver(job: Path, request: DeviceRequest, **fields: object) -> Solver:
    """It holds the job's weights and batch. `fields` replace those of the solver's file."""
    param = read_solver(job / "solver.prototxt")
    param.MergeFrom(pb.SolverParameter(**fields))
    param.net = str(job / "net.prototxt")
    param.weights.append(str(job / "weights.caffemodel"))
    solver = Solver(param, request)
    inputs = solver.training.graph.layers[0].tensors
    for tensor, values in zip(inputs, np.load(job / "batch.npz").values(), strict=True):
        solver.runtime.memory.write(tensor, values)
    return solver


def last_loss(solver: Solver) -> float:
    """Waits for the device."""
    return float(solver.runtime.memory.read(solver.training.step.recent_losses)[0])
