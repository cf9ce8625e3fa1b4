"""The compiled step fuses layers, recycles memory and updates early. The live step does none of that."""

import numpy as np
import pytest

from caffepy.graph import trace_fill
from caffepy.program import Job, Precision
from caffepy.runtime import Runtime
from caffepy.schema import parse_solver
from caffepy.solver.live import LiveStep
from caffepy.solver.training import Training
from tests.support.layers import cpu
from tests.support.random_graphs import random_net

SOLVERS = ("", "iter_size: 3", "clip_gradients: 1", 'type: "Nesterov"')


def weights_after_two_steps(seed, live):
    fields = f"momentum: 0.9 weight_decay: 0.1 {SOLVERS[seed % len(SOLVERS)]}"
    solver = parse_solver(f"net_param {{ {random_net(seed)} }} {fields}")
    training = Training(solver, Job(cpu(Precision.FP64).target, seed=seed))
    runtime = Runtime(cpu(Precision.FP64), training.job)
    runtime.load(trace_fill(training.graph)).run()
    runtime.memory.write(training.step.updater.rates, [0.003, 1])
    if live:
        step = LiveStep(training, runtime)
        for iteration in range(2):
            step.run(lambda index, done=iteration: runtime.set_clock(done * solver.iter_size + index, done))
    else:
        passes = [runtime.load(each.program) for each in training.step.passes]
        for count, executable in enumerate(passes * 2):
            runtime.set_clock(count, count // len(passes))
            executable.run()
    runtime.check_errors()
    return np.concatenate([runtime.memory.read(each.data).ravel() for each in training.graph.parameters])


@pytest.mark.parametrize("seed", range(100, 112))
def test_both_train_random_nets_alike(seed):
    compiled, live = (weights_after_two_steps(seed, live) for live in (False, True))
    np.testing.assert_allclose(compiled, live, rtol=1e-8, atol=1e-10)
