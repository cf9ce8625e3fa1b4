"""Every pass over ops gives the results of the program that it was given."""

import numpy as np
import pytest

from caffepy.graph import trace_fill
from caffepy.program import Job, Precision, passes
from caffepy.runtime import Runtime
from caffepy.schema import parse_solver
from caffepy.solver.training import Training
from tests.support.layers import cpu
from tests.support.random_graphs import random_net

SOLVERS = ("", "iter_size: 3", "clip_gradients: 1", 'type: "Adam"')


def train(seed, disabled, precision=Precision.FP64):
    """Every parameter after two steps, and the names of one step's ops."""
    switches = "".join(f'disable_pass: "{name}" ' for name in disabled)
    fields = f"momentum: 0.9 weight_decay: 0.1 {SOLVERS[seed % len(SOLVERS)]}"
    solver = parse_solver(f"net_param {{ {switches} {random_net(seed)} }} {fields}")
    training = Training(solver, Job(cpu(precision).target, seed=seed))
    runtime = Runtime(cpu(precision), training.job)
    runtime.load(trace_fill(training.graph)).run()
    runtime.memory.write(training.step.updater.rates, [0.003, 1])
    executables = [runtime.load(each.program) for each in training.step.passes]
    for count, executable in enumerate(executables * 2):
        runtime.set_clock(count, count // len(executables))
        executable.run()
    runtime.check_errors()
    weights = np.concatenate([runtime.memory.read(each.data).ravel() for each in training.graph.parameters])
    return weights, [op.name for each in executables for op in each.program.ops]


@pytest.mark.parametrize("name", passes.all_passes())
def test_on_equals_off(name):
    changed = 0
    for seed in range(200, 204):
        for precision in (Precision.FP64, Precision.BF16):
            (on, ops_on), (off, ops_off) = (train(seed, disabled, precision) for disabled in ([], [name]))
            # For bfloat16 operands, the compiler may fuse other multiplications with their additions.
            np.testing.assert_allclose(on, off, rtol=0, atol=0 if precision is Precision.FP64 else 1e-7)
            changed += ops_on != ops_off
    assert changed, "the pass finds nothing to do in these nets"
