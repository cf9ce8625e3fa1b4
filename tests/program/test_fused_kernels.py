"""What the passes make of residual blocks, and that it stays right on a GPU and whatever is read later."""

import numpy as np
import pytest

from caffepy import kernels
from caffepy.graph import NetTracer, build_graph, optimize, trace_fill
from caffepy.graph.gradients import Gradients
from caffepy.program import Job, Precision, Role, Tensor, passes
from caffepy.program.ops import Kernel
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from tests.support.cuda.fixtures import gpu
from tests.support.layers import Case, Harness, assert_close, cpu
from tests.support.residual_net import residual_net

ALL_OFF = "".join(f'disable_pass: "{name}" ' for name in passes.all_passes())


def harness(device, switches="", channels=16):
    return Harness(Case("blocks", switches + residual_net(channels), {}, force_backward=False), device)


def test_no_kernel_is_left_that_only_adds_sums_a_bias_or_finishes_statistics():
    ops = harness(cpu()).executable.program.ops
    in_blocks = {op.name for op in ops if op.tensors and op.tensors[0].shape[1:2] == (16,)}
    assert "affine_forward" in in_blocks and not in_blocks & {"combine", "sum_columns"}
    assert not {op.name for op in ops} & {"mean_and_variance", "track_statistics", "affine_coefficients"}


@pytest.mark.slow
@pytest.mark.parametrize("precision", [Precision.FP32, Precision.BF16])
def test_on_a_gpu_the_fused_kernels_give_what_the_separate_ones_do(precision, anywhere):
    fused, separate = harness(gpu(precision)), harness(gpu(precision), ALL_OFF)
    ops = fused.executable.program.ops
    of_two = {name for name, each in kernels.signatures().items() if each.header.name == "affine_fused.h"}
    assert of_two <= {op.name for op in ops}
    assert any("signs" in op.arguments for op in ops if isinstance(op, Kernel))
    assert_close(fused.run(), separate.run(), 1e-4 if precision is Precision.FP32 else 0.05)


def test_rows_that_fill_no_whole_byte_of_signs_do_without_them(as_for_a_gpu):
    assert_close(harness(cpu(), channels=6).run(), harness(cpu(), ALL_OFF, channels=6).run(), 1e-4)


@pytest.mark.parametrize("moves_statistics", [True, False])
@pytest.mark.parametrize("how", ["kept", "copied"])
def test_any_value_or_gradient_may_be_read_later(how, moves_statistics, as_for_a_gpu):
    device = cpu(Precision.FP64)
    graph = optimize(build_graph(parse_net(residual_net()), pb.NetState(), Job(device.target)))

    def read_later(seed, disabled):
        tracer = NetTracer(graph)
        t, runtime = tracer.trace, Runtime(device, graph.context.job)
        t.moves_statistics = moves_statistics
        tracer.forward()
        tracer.backward(Gradients(graph, {}))
        chosen = [*tracer.values.values(), *tracer.gradients.values()][seed::5]
        if how == "copied":
            chosen = [t.copy(x, Tensor.allocate("copy", x.shape, x.dtype, Role.DATA)) for x in chosen]
        for x in chosen:
            t.keep(x)
        runtime.load(trace_fill(graph)).run()
        executable = runtime.load(passes.optimize(t.program(), device.target, disabled))
        executable.run()
        return [executable.read(x) for x in chosen]

    for seed in range(5):
        for on, off in zip(read_later(seed, ()), read_later(seed, passes.all_passes()), strict=True):
            np.testing.assert_array_equal(on, off)
