"""Compares a GPU with the CPU: each kind of op, then a short training on all ranks."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from caffepy import logs
from caffepy.devices import DeviceRequest, open_device
from caffepy.devices.cuda.device import CudaDevice
from caffepy.errors import UserError
from caffepy.program import Precision
from caffepy.runtime.op_checks import CHECKS, TOLERANCES, error_against_cpu
from caffepy.schema import parse_net, pb
from caffepy.solver.solver import Solver

_NET = """
layer { name: "input" type: "Input" top: "data" top: "label"
  input_param { shape { dim: [16, 3, 12, 12] } shape { dim: 16 } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 16 kernel_size: 3 bias_term: false weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "prelu" type: "PReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: AVE kernel_size: 3 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "pool" top: "pool" }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
_STEPS = 5


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    remark: str


def self_test(request: DeviceRequest) -> Iterator[Outcome]:
    """Goes on after a check has failed, to report them all."""
    for precision in (Precision.FP32, Precision.TF32, Precision.BF16):
        exact = replace(request, precision=precision)
        device, tolerance = open_device(exact), TOLERANCES[precision]
        assert isinstance(device, CudaDevice)
        count = device.launcher.load_all(precision.storage)
        yield Outcome(f"{precision.name} compiling and loading", True, f"{count} kernels")
        for name, check in CHECKS.items():
            yield _outcome(f"{precision.name} {name}", partial(error_against_cpu, check, device), tolerance)
        yield _outcome(f"{precision.name} training", partial(_training_error, exact), tolerance)
        if not device.has_tensor_cores:
            break


def _outcome(name: str, measure: Callable[[], float], tolerance: float) -> Outcome:
    try:
        error = measure()
    except (RuntimeError, UserError) as failure:
        return Outcome(name, False, str(failure))
    return Outcome(name, error <= tolerance, f"error {error:.1e}, limit {tolerance:.0e}")


def _training_error(request: DeviceRequest) -> float:
    precision = Precision.FP32 if request.precision is Precision.TF32 else request.precision
    got, wanted = _losses(request), _losses(replace(request, mode="cpu", precision=precision))
    return float(np.abs(got - wanted).max() / wanted.max())


def _losses(request: DeviceRequest) -> np.ndarray:
    param = pb.SolverParameter(
        net_param=parse_net(_NET),
        base_lr=0.02,
        lr_policy="fixed",
        momentum=0.9,
        max_iter=_STEPS,
        random_seed=1,
    )
    param.average_loss = _STEPS
    with logs.silenced(), closing(Solver(param, request)) as solver:
        net, random = solver.training.net, np.random.default_rng(request.rank)
        net.write("data", random.standard_normal(net.graph.blob("data").shape))
        net.write("label", random.integers(10, size=net.graph.blob("label").shape))
        solver.step(_STEPS)
        return solver.runtime.memory.read(solver.training.step.recent_losses)
