"""Every pass over ops gives the results of the program that it was given."""

from functools import cache

import numpy as np
import pytest

from caffepy.graph import trace_fill
from caffepy.program import Job, Precision, passes
from caffepy.runtime import Runtime
from caffepy.schema import parse_solver
from caffepy.solver.training import Training
from tests.support.layers import cpu
from tests.support.random_graphs import random_net
from tests.support.residual_net import residual_net

# With its usual delta, Adam makes a full step of a gradient that is nothing but rounding.
SOLVERS = ("", "iter_size: 3", "clip_gradients: 1", 'type: "Adam" delta: 0.01')
# These change float32's last bits: two move arithmetic to the CPU's bfloat16 library, which has no fused
# multiply-add, and three have a convolution sum in another order.
INEXACT = {
    "finish_statistics": Precision.BF16,
    "finish_products": Precision.FP32,
    "fuse_updates": Precision.BF16,
    "slice_batches": Precision.FP32,
    "subsample_once": Precision.FP32,
}
# Passes that need another target than a CPU that acts as a GPU, with the fixture that gives it.
TARGETS = {"drop_activations": "dropping", "remake_in_sums": "dropping", "slice_batches": "slicing"}
JOBS = [(residual_net(), ""), *((random_net(200 + n), fields) for n, fields in enumerate(SOLVERS))]


@cache
def train(net, solver_fields, precision, target, disabled=()):
    """Every parameter after two steps, and the name and operand count of each op of a step.

    `target` only keeps the results under different fixtures apart in the cache."""
    switches = "".join(f'disable_pass: "{name}" ' for name in disabled)
    solver = parse_solver(f"net_param {{ {switches} {net} }} momentum: 0.9 weight_decay: 0.1 {solver_fields}")
    training = Training(solver, Job(cpu(precision).target, seed=200))
    runtime = Runtime(cpu(precision), training.job)
    runtime.load(trace_fill(training.graph)).run()
    runtime.memory.write(training.step.updater.rates, [0.003, 1])
    executables = [runtime.load(each.program) for each in training.step.passes]
    for count, executable in enumerate(executables * 2):
        runtime.set_clock(count, count // len(executables))
        executable.run()
    runtime.check_errors()
    weights = np.concatenate([runtime.memory.read(each.data).ravel() for each in training.graph.parameters])
    return weights, [(op.name, len(op.tensors)) for each in executables for op in each.program.ops]


@pytest.mark.parametrize("name", passes.all_passes())
def test_on_equals_off(name, request):
    target = TARGETS.get(name, "as_for_a_gpu")
    request.getfixturevalue(target)
    changed = 0
    for net, solver_fields in JOBS:
        for precision in (Precision.FP64, INEXACT.get(name, Precision.BF16)):
            on, ops_on = train(net, solver_fields, precision, target)
            off, ops_off = train(net, solver_fields, precision, target, (name,))
            assert np.isfinite(on).all()
            tolerance = 1e-5 if precision is INEXACT.get(name) else 0
            np.testing.assert_allclose(on, off, rtol=tolerance, atol=tolerance)
            changed += ops_on != ops_off
    assert changed, "the pass finds nothing to do in these nets"
