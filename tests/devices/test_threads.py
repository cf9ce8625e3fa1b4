"""Devices in several threads of one process."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from caffepy.devices import DeviceRequest, open_device
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.runtime.op_checks import CHECKS, CheckTrace, error_against_cpu
from tests.support.cuda.fixtures import gpu


def in_threads(work, count):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(work, range(count)))
    finally:
        sys.setswitchinterval(interval)


def loaded(device, check):
    runtime = Runtime(device, Job(device.target))
    t = CheckTrace(runtime.job)
    outputs = [t.keep(output) or output for output in check(t)]
    return runtime, runtime.load(t.program()), t.inputs, outputs


def test_cpu_devices_with_different_thread_counts_give_what_each_gives_alone():
    def check(t):
        return CHECKS["convolution 3x3"](t) + CHECKS["loops, large"](t)[2:]

    def results(index):
        runtime, executable, inputs, outputs = loaded(
            open_device(DeviceRequest("cpu", threads=1 + index)), check
        )
        random, seen = np.random.default_rng(index), set()
        for tensor in inputs:
            runtime.memory.write(tensor, random.random(tensor.shape))
        for _ in range(10):
            executable.run()
            seen.add(b"".join(executable.read(output).tobytes() for output in outputs))
        return seen

    alone = [results(index) for index in range(3)]
    assert in_threads(results, 3) == alone and len(alone[2]) == 1


@pytest.mark.parametrize("name", ["side stream", "convolution 1x1, stride 2"])
def test_gpu_devices_open_capture_and_free_memory_at_the_same_time(name, machine, capsys):
    def errors(_):
        return [error_against_cpu(CHECKS[name], gpu()) for _ in range(2)]

    assert np.max(in_threads(errors, 3)) < 1e-5
    assert "cannot be captured" not in capsys.readouterr().err


def test_a_device_follows_what_its_thread_asked_of_another(machine):
    writer, reader = gpu(), gpu()
    assert writer.context.main.handle != reader.context.main.handle
    shared = writer.allocate(4)
    writer.upload(shared.address, np.float32([7]))
    assert reader.download(shared.address, 4).view(np.float32) == [7]


def test_a_later_device_takes_over_the_streams_and_handles_of_one_that_is_gone(machine):
    def memory_after_a_net():
        assert error_against_cpu(CHECKS["side stream"], gpu()) < 1e-5
        gc.collect()
        return gpu().available_bytes(), len(machine.runtime._streams())

    assert memory_after_a_net() == memory_after_a_net()


def test_nets_with_collectives_share_the_stream_that_orders_those(machine):
    first, second, alone = gpu(), gpu(), gpu()
    assert first.start_communicating() is second.start_communicating() is first.context is not alone.context
