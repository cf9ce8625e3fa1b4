"""Copies, graphs and memory."""

import gc

import numpy as np
import pytest

from caffepy.devices.cuda import transfers
from caffepy.errors import UserError
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.runtime.op_checks import CHECKS, CheckTrace, error_against_cpu
from tests.support.cuda import stand_ins
from tests.support.cuda.fixtures import gpu
from tests.support.cuda.machine import Machine


def running_total(size):
    """A program that adds its input to a total."""
    device = gpu()
    runtime = Runtime(device, Job(device.target))
    t = CheckTrace(runtime.job)
    x, total = t.input(size), t.input(size)
    t.kernel("combine", size, x=x, z=total, y=total, a=1, b=1)
    return runtime, runtime.load(t.program()), x, total


def total_of_uploads(size, steps):
    runtime, executable, x, total = running_total(size)
    batch = np.empty(size, np.float32)
    for step in range(1, steps + 1):
        batch[:] = step
        runtime.memory.write(x, batch)
        executable.run()
    return set(runtime.memory.read(total))


@pytest.mark.parametrize(("size", "steps"), [(10, 100), (20_000, 20)])
def test_each_step_sees_its_own_upload_however_far_the_host_runs_ahead(size, steps, anywhere):
    assert total_of_uploads(size, steps) == {sum(range(steps + 1))}


def test_an_upload_larger_than_all_staging(machine, monkeypatch):
    monkeypatch.setattr(transfers, "_LARGE_BYTES", 100_000)
    device, values = gpu(), np.random.default_rng(0).integers(256, size=1_234_567, dtype=np.uint8)
    memory = device.allocate(values.size)
    device.upload(memory.address, values)
    assert np.array_equal(device.download(memory.address, values.size), values)


def test_later_downloads_keep_the_values_of_their_moment(anywhere):
    runtime, executable, x, total = running_total(4)
    runtime.memory.write(x, np.ones(4))
    results = []
    for _ in range(5):
        executable.run()
        results.append(runtime.device.download_later(runtime.memory.address(total), 4))
    assert [result().view(np.float32)[0] for result in reversed(results)] == [5, 4, 3, 2, 1]


def test_steady_steps_are_one_graph_launch_each_and_never_wait(machine):
    runtime, executable, x, _ = running_total(20_000)
    for step in range(12):
        if step == 2:
            machine.runtime.counts.clear()
        runtime.memory.write(x, np.ones(x.shape))
        executable.run()
        runtime.poll_errors()
    assert machine.runtime.counts == {"graph launches": 10}


def test_work_that_cannot_be_captured_is_launched_instead(machine, monkeypatch, capsys):
    def refuse(graph):
        raise machine.runtime.CUDARuntimeError(801)

    monkeypatch.setattr(machine.runtime, "graphInstantiate", refuse)
    assert error_against_cpu(CHECKS["side stream"], gpu()) < 1e-5
    assert capsys.readouterr().err.count("cannot be captured") == 1


def test_managed_operands_are_prefetched_on_every_run(machine):
    assert error_against_cpu(CHECKS["unified memory"], gpu()) < 1e-5
    assert [nbytes for _, nbytes in machine.runtime.prefetched] == [40 * 16 * 4] * 6


def test_memory_is_zeroed_and_given_back(machine):
    device = gpu()
    memory = device.allocate(64 << 20)
    assert memory.address % 256 == 0 and not device.download(memory.address, 4096).any()
    gc.collect()
    while_held = device.available_bytes()
    del memory
    assert device.available_bytes() >= while_held + (32 << 20)


def test_running_out_of_memory_is_explained_and_managed_memory_does_not():
    with stand_ins(Machine(memory_bytes=100 << 20)):
        device = gpu()
        with pytest.raises(UserError, match=r"out of memory: 200 MiB more .* 100 of its 100 MiB .*dry-run"):
            device.allocate(200 << 20)
        assert device.allocate(200 << 20, managed=True).address
