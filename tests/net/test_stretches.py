"""A whole step fuses layers, recycles memory and updates early. Cut into layers, it must give the same."""

import numpy as np
import pytest

from caffepy.program import Job, Precision
from caffepy.runtime import Runtime
from caffepy.schema import parse_solver
from caffepy.solver.stepper import Stepper
from caffepy.solver.training import Training
from tests.support.layers import cpu
from tests.support.random_graphs import random_net

SOLVERS = ("", "iter_size: 3", "clip_gradients: 1", 'type: "Nesterov"')


def after_two_steps(seed, way):
    fields = (
        f'base_lr: 0.003 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.1 {SOLVERS[seed % len(SOLVERS)]}'
    )
    solver = parse_solver(f"net_param {{ {random_net(seed)} }} {fields}")
    training = Training(
        solver, Job(cpu(Precision.FP64).target, seed=seed), shows_diffs=way == "layer by layer"
    )
    runtime = Runtime(cpu(Precision.FP64), training.job)
    net = training.net.start(runtime)
    net.observer.is_layer_by_layer = way == "layer by layer"
    net.keeps_everything = way == "everything kept"
    if way == "cut":  # as round a layer that changes shape
        net._changing.add(len(net.whole) // 2)
    stepper = Stepper(training, runtime)
    for _ in range(2):
        stepper.advance()
    stepper.check()
    tensors = [training.step.recent_losses, *(each.data for each in training.graph.parameters)]
    return np.concatenate([runtime.memory.read(tensor).ravel() for tensor in tensors])


@pytest.mark.parametrize("seed", range(100, 112))
def test_every_way_trains_random_nets_alike(seed):
    whole = after_two_steps(seed, "whole")
    for way in ("layer by layer", "everything kept", "cut"):
        np.testing.assert_allclose(after_two_steps(seed, way), whole, rtol=1e-8, atol=1e-10, err_msg=way)
