"""The real cuDNN plans our convolutions, from our descriptors and within our workspace."""

from dataclasses import replace
from itertools import islice

import pytest

from caffepy.devices import DeviceRequest, planning_target
from caffepy.devices.cuda.cudnn import Cudnn
from caffepy.devices.cuda.engines import _CANDIDATES
from caffepy.devices.cuda.plans import candidate_plans
from caffepy.devices.cuda.problems import Problem
from caffepy.diagnose.dry_run import DryRun
from caffepy.program import Job, Precision
from caffepy.program.ops import Conv
from caffepy.runtime.op_checks import CHECKS, CheckTrace
from caffepy.runtime.opening import device_request
from caffepy.schema import pb, read_net
from tests.support.cuda.described import DescribedCudnn
from tests.support.cuda.fixtures import needs_wheels
from tests.support.paths import BENCHMARK_NETS, ROOT

pytestmark = needs_wheels
PRECISIONS = [Precision.FP32, Precision.TF32, Precision.BF16]
NETS = [
    *(
        BENCHMARK_NETS / f"{name}.prototxt"
        for name in ("lenet", "resnet20", "face20", "mobileface", "resnet50")
    ),
    *sorted(ROOT.glob("models/*/net.prototxt")),
]


@pytest.fixture(scope="module")
def cudnn():
    return Cudnn(DescribedCudnn())


def job(precision):
    return Job(planning_target(DeviceRequest("gpu", precision=precision)), dry=True)


def problems(ops, precision):
    found = [
        Problem.of(op, (0, 0, 0), op.addend is not None, precision is not Precision.FP32, deterministic)
        for op in ops
        if isinstance(op, Conv)
        for deterministic in (False, True)
    ]
    assert found
    return list(dict.fromkeys(found))


def has_plan(cudnn, problem):
    plan = next(candidate_plans(cudnn, 0, problem), None)
    return plan is not None and plan.bind([1 << 20, 2 << 20, 3 << 20], 4 << 20) is not None


def check_problems(precision):
    t = CheckTrace(job(precision))
    for check in CHECKS.values():
        check(t)
    return problems(t.ops, precision)


@pytest.mark.parametrize("precision", PRECISIONS, ids=lambda each: each.name)
def test_the_self_test_s_convolutions(cudnn, precision):
    assert [problem for problem in check_problems(precision) if not has_plan(cudnn, problem)] == []


def test_a_wrong_output_size_gets_no_plan(cudnn):
    problem = check_problems(Precision.TF32)[0]
    x, w, (*rest, width) = problem.shapes
    assert not has_plan(cudnn, replace(problem, shapes=(x, w, (*rest, width + 1))))


def training_program(path, precision, **fields):
    """Of one step at batch 256."""
    solver = pb.SolverParameter(net_param=read_net(path), lr_policy="fixed", **fields)
    target = planning_target(replace(device_request(gpu="all", solver=solver), precision=precision))
    images = (3, 224, 224) if path.parent.name == "resnet50" else (3, 112, 112)
    return DryRun(solver, target, 1, sample_shape=images).footprint(256).passes[0]


def has_tensor_core_plan(cudnn, problem):
    return any(plan.uses_tensor_cores for plan in islice(candidate_plans(cudnn, 0, problem), _CANDIDATES))


def losing_tensor_cores(cudnn, ops, precision):
    """The problems that would have such an engine, but for their workspace."""
    return [
        problem
        for problem in problems(ops, precision)
        if problem.geometry.groups == 1  # cuDNN prefers other engines for depthwise convolutions
        and not has_tensor_core_plan(cudnn, problem)
        and has_tensor_core_plan(cudnn, replace(problem, workspace_bytes=1 << 50))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS, ids=lambda each: each.name)
@pytest.mark.parametrize("path", NETS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_convolution_of_our_nets_has_a_plan_and_keeps_its_tensor_cores(cudnn, path, precision):
    ops = training_program(path, precision).ops
    assert [problem for problem in problems(ops, precision) if not has_plan(cudnn, problem)] == []
    assert losing_tensor_cores(cudnn, ops, precision) == []


def test_a_richness_that_is_set_caps_even_a_first_convolution(cudnn):
    path = BENCHMARK_NETS / "face20.prototxt"
    ops = training_program(path, Precision.TF32, richness=100).ops
    assert max(op.workspace.nbytes for op in ops if isinstance(op, Conv)) == 100 << 20
    assert {problem.shapes[0][1] for problem in losing_tensor_cores(cudnn, ops, Precision.TF32)} == {3}
