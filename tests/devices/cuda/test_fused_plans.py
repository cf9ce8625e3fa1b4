"""The real cuDNN plans our epilogues for an H100, and compiles their engines."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import pairwise
from multiprocessing import get_context

import pytest

from caffepy.devices.cuda import fusion, plans
from caffepy.devices.cuda.cudnn import Cudnn
from caffepy.devices.cuda.epilogues import epilogues
from caffepy.devices.cuda.problems import Action, Problem
from caffepy.program import Precision
from caffepy.program.ops import Conv
from caffepy.program.planner import plan_memory
from tests.devices.cuda.test_cudnn_plans import training_program
from tests.support.cuda.described import DescribedCudnn
from tests.support.cuda.fixtures import needs_wheels
from tests.support.paths import ROOT

pytestmark = [needs_wheels, pytest.mark.slow]
OF_A_TEST_NET = (Action.SCALE, Action.SHIFT, Action.ADD, Action.RELU, Action.STORE)


def fused_problems(name):
    """The longest epilogue of each convolution that has one, at the addresses that the planner gives."""
    program = training_program(ROOT / "models" / name / "net.prototxt", Precision.BF16)
    offsets, far_away = plan_memory(program).offsets, {}

    def address(x):
        root, start = x.buffer.root()
        base = far_away.setdefault(root, (1 + len(far_away)) << 40) if root.persistent else offsets[root]
        return base + start + x.byte_offset

    for op, following in pairwise(program.ops):
        if isinstance(op, Conv) and (found := next(epilogues(op, following, address, sums=True), None)):
            problem = Problem.of(op, [0] * 8, accumulate=False, tf32=True, deterministic=False)
            yield replace(problem, epilogue=found.actions, workspace_bytes=fusion._WORKSPACE_BYTES)


def plan_all(folder):
    from tests.support.cuda.idle_driver import load_idle_driver

    load_idle_driver(folder)
    cudnn = Cudnn(DescribedCudnn())
    problems = {name: list(fused_problems(name)) for name in ("face20", "iresnet50", "resnet50")}
    with_engines = {
        name: sum(any(plans._allowed_configs(cudnn, 0, problem)) for problem in found)
        for name, found in problems.items()
    }
    one_of_each = {problem.epilogue: problem for found in problems.values() for problem in found}
    one_of_each[OF_A_TEST_NET] = replace(problems["face20"][-1], epilogue=OF_A_TEST_NET, leak=0.1)
    compiled = {
        kind: any(plans.candidate_plans(cudnn, 0, problem, slice(1))) for kind, problem in one_of_each.items()
    }
    return with_engines, compiled


def test_our_models_epilogues_get_engines_that_compile(tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        with_engines, compiled = process.submit(plan_all, tmp_path).result()
    assert with_engines == {"face20": 20, "iresnet50": 49, "resnet50": 53}
    assert all(compiled.values()), compiled
    assert {action for kind in compiled for action in kind} == set(Action)
