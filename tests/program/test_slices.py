"""Ops that run slice by slice give what they give on the whole batch."""

import numpy as np
import pytest

import caffepy
from caffepy.devices import DeviceRequest, open_device
from caffepy.diagnose.work import device_ops, flops
from caffepy.graph import trace_fill
from caffepy.program import Job, Precision
from caffepy.program.ops import Sliced
from caffepy.runtime import Runtime
from caffepy.schema import parse_solver
from caffepy.solver.training import Training
from tests.support.layers import layer

pytestmark = pytest.mark.usefixtures("slicing")

WHOLE = 'disable_pass: "slice_batches"'
FILLER = 'weight_filler { type: "xavier" }'


def net():
    """A stem and an inverted residual block, with a convolution that is used twice."""
    shapes = "shape { dim: [6, 3, 9, 7] } shape { dim: [6, 8, 5, 4] }"
    text = layer(
        "DummyData", f'dummy_data_param {{ {shapes} data_filler {{ type: "gaussian" }} }}', "", "x goal"
    )
    blocks = {
        "stem": ("x", "num_output: 8 kernel_size: 3 stride: 2 pad: 1", ""),
        "wide": ("stem", "num_output: 20 kernel_size: 1", ""),
        "depthwise": ("wide", "num_output: 20 group: 20 kernel_size: 3 pad: 1", 'param { name: "shared" }'),
        "again": ("depthwise", "num_output: 20 group: 20 kernel_size: 3 pad: 1", 'param { name: "shared" }'),
        "narrow": ("again", "num_output: 8 kernel_size: 1", ""),
    }
    for name, (bottom, fields, shared) in blocks.items():
        fields = f"{shared} convolution_param {{ {fields} bias_term: false {FILLER} }}"
        text += layer("Convolution", fields, bottom, f"{name}_x", name)
        text += layer("BatchNorm", "", f"{name}_x", name, f"{name}_bn")
        text += layer("Scale", "scale_param { bias_term: true }", name, name, f"{name}_scale")
        text += layer("PReLU", "", name, name, f"{name}_prelu")
    return (
        text
        + layer("Eltwise", "", "stem narrow", "sum", "sum")
        + layer("EuclideanLoss", "", "sum goal", "loss")
    )


def step(fields="", precision=Precision.FP32, threads=2):
    """What one step adds to the weights and the statistics, and its ops."""
    device = open_device(DeviceRequest("cpu", precision=precision, threads=threads))
    training = Training(parse_solver(f"net_param {{ {fields} {net()} }}"), Job(device.target, seed=1))
    runtime = Runtime(device, training.job)

    def weights():
        return np.concatenate([runtime.memory.read(each.data).ravel() for each in training.graph.parameters])

    runtime.load(trace_fill(training.graph)).run()
    runtime.memory.write(training.step.updater.rates, [0.1, 1])
    before, program = weights(), training.step.passes[0].program
    runtime.load(program).run()
    return weights() - before, device_ops([program])


def sliced(ops):
    return [op for op in ops if isinstance(op, Sliced)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("precision", "tolerance"), [(Precision.FP32, 1e-5), (Precision.BF16, 2e-2)])
def test_a_step_is_the_same_to_rounding(precision, tolerance, threads):
    (change, ops), (expected, whole_ops) = step("", precision, threads), step(WHOLE, precision, threads)
    assert len(sliced(ops)) >= 10
    assert not sliced(whole_ops)
    assert np.linalg.norm(change - expected) < tolerance * np.linalg.norm(expected)
    assert sum(map(flops, ops)) == sum(map(flops, whole_ops))


def test_a_step_repeats_to_the_bit_whichever_thread_takes_a_slice():
    first = step(threads=3)[0]
    for _ in range(3):
        np.testing.assert_array_equal(step(threads=3)[0], first)


@pytest.mark.parametrize("exclusion", ["", 'mem_param { exclude_blob: "wide" }'])
def test_a_script_sees_blobs_that_are_only_handed_on(tmp_path, exclusion):
    def data_and_diff(fields):
        (path := tmp_path / "net.prototxt").write_text(f"{fields} {exclusion} {net()}")
        caffepy.set_random_seed(1)
        scripted = caffepy.Net(str(path), caffepy.TRAIN)
        scripted.forward()
        scripted.backward()
        return np.array([scripted.blobs["wide"].data, scripted.blobs["wide"].diff])

    expected = data_and_diff(WHOLE)
    assert expected.any(axis=(1, 2, 3, 4)).all()
    np.testing.assert_allclose(data_and_diff(""), expected, atol=1e-4)
