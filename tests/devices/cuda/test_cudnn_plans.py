"""The real cuDNN plans our convolutions, from our descriptors and within our workspace."""

import dataclasses

import pytest

from caffepy.devices import DeviceRequest, planning_target
from caffepy.devices.cuda.cudnn import Cudnn
from caffepy.devices.cuda.plans import Problem, candidate_plans
from caffepy.program import Job, Precision
from caffepy.program.ops import Conv, Direction
from caffepy.runtime.op_checks import CHECKS, CheckTrace
from caffepy.schema import pb, read_net
from caffepy.solver.training import Training
from tests.support.cuda.described import DescribedCudnn
from tests.support.cuda.fixtures import needs_wheels
from tests.support.paths import BENCHMARK_NETS

pytestmark = needs_wheels
PRECISIONS = [Precision.FP32, Precision.TF32, Precision.BF16]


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
    assert {problem.direction for problem in found} == set(Direction)
    return list(dict.fromkeys(found))


def has_plan(cudnn, problem):
    plan = next(candidate_plans(cudnn, 0, problem), None)
    return plan is not None and plan.operands([1 << 20, 2 << 20, 3 << 20], 4 << 20) is not None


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
    assert not has_plan(cudnn, dataclasses.replace(problem, shapes=(x, w, (*rest, width + 1))))


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS, ids=lambda each: each.name)
@pytest.mark.parametrize("name", ["lenet", "resnet20", "face20", "mobileface", "resnet50"])
def test_every_convolution_of_the_benchmark_nets(cudnn, name, precision):
    net = read_net(BENCHMARK_NETS / f"{name}.prototxt")
    source = net.layer[0]
    for shape in source.input_param.shape or source.dummy_data_param.shape:
        shape.dim[0] = 256
    training = Training(pb.SolverParameter(net_param=net, base_lr=0.1, lr_policy="fixed"), job(precision))
    ops = training.step.passes[0].program.ops
    assert [problem for problem in problems(ops, precision) if not has_plan(cudnn, problem)] == []
