from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from caffepy.devices import DeviceRequest, planning_target
from caffepy.diagnose.dry_run import DryRun
from caffepy.graph import trace_fill
from caffepy.program import Job, Precision, Trace
from caffepy.program.ops import Join
from caffepy.program.packing import Block, live_bytes, pack
from caffepy.program.planner import plan_memory
from caffepy.program.recompute import recompute_to_fit
from caffepy.runtime import Runtime
from caffepy.schema import parse_solver
from caffepy.solver.training import Training
from tests.support.layers import cpu
from tests.support.random_graphs import random_net
from tests.support.residual_net import residual_net

SEEDS = range(16)


def training_of(seed):
    iter_size = 2 if seed % 4 == 3 else 1
    solver = parse_solver(f"net_param {{ {random_net(seed)} }} momentum: 0.9 iter_size: {iter_size}")
    return Training(solver, Job(cpu().target, seed=seed))


def lifetimes(program):
    """Worked out here, not taken from the planner."""
    spans = {}
    for index, op in enumerate(program.ops):
        for root in (tensor.buffer.root()[0] for tensor in op.tensors):
            spans[root] = (spans.get(root, (index,))[0], index)
    spans |= {root: (spans[root][0], len(program.ops)) for root in (b.root()[0] for b in program.kept)}
    return {buffer: span for buffer, span in spans.items() if not buffer.persistent}


def overlap(plan, a, b):
    return plan.offsets[a] < plan.offsets[b] + b.nbytes and plan.offsets[b] < plan.offsets[a] + a.nbytes


def assert_live_buffers_are_apart(program):
    plan, spans = plan_memory(program), lifetimes(program)
    for (a, (_, a_last)), (b, (b_first, _)) in combinations(spans.items(), 2):
        reusable = getattr(program.ops[b_first], "may_reuse", {}).get(b.recomputes or b, b.may_reuse)
        in_place = (
            a_last == b_first and reusable is (a.recomputes or a) and plan.offsets[a] == plan.offsets[b]
        )
        assert a_last < b_first or in_place or not overlap(plan, a, b), (a.name, b.name)
    assert all(plan.offsets[buffer] + buffer.nbytes <= plan.nbytes for buffer in spans)


def run_poisoned(executable, runtime):
    """After each op, every byte of the arena that is not live becomes part of a NaN."""
    plan, spans = executable.plan, lifetimes(executable.program)
    for index in range(len(executable.program.ops)):
        executable.run(index, index + 1)
        arena = runtime.device.download(runtime.memory._arena.address, plan.nbytes)
        dead = np.ones(plan.nbytes, bool)
        for buffer, (first, last) in spans.items():
            if first <= index < last:
                dead[plan.offsets[buffer] : plan.offsets[buffer] + buffer.nbytes] = False
        arena[dead] = 0xFF


def trained(training, rewrite, run):
    runtime = Runtime(cpu(), training.job)
    runtime.load(trace_fill(training.graph)).run()
    runtime.memory.write(training.step.updater.rates, [0.003, 1])
    passes = [runtime.load(rewrite(traced.program)) for traced in training.step.passes]
    for count, executable in enumerate(passes * 2):
        runtime.set_clock(count, count // len(passes))
        run(executable, runtime)
    runtime.check_errors()
    return np.concatenate([runtime.memory.read(each.data).ravel() for each in training.graph.parameters])


def smallest(program):
    return recompute_to_fit(program, 0).program


@pytest.mark.parametrize("seed", SEEDS)
def test_live_buffers_never_overlap(seed):
    program = training_of(seed).step.passes[-1].program
    assert_live_buffers_are_apart(program)
    assert_live_buffers_are_apart(smallest(program))


@pytest.mark.parametrize("seed", SEEDS)
def test_planned_unplanned_and_recomputed_runs_are_identical(seed):
    training = training_of(seed)
    unplanned = trained(training, lambda program: replace(program, recycles=False), lambda e, _: e.run())
    assert np.isfinite(unplanned).all()
    np.testing.assert_array_equal(trained(training, lambda program: program, run_poisoned), unplanned)
    np.testing.assert_array_equal(trained(training, smallest, run_poisoned), unplanned)


@pytest.mark.parametrize("target", ["as_for_a_gpu", "dropping", "slicing"])
def test_fused_kernels_are_planned_and_recomputed_too(target, request):
    request.getfixturevalue(target)
    training = Training(parse_solver(f"net_param {{ {residual_net()} }}"), Job(cpu().target))
    unplanned = trained(training, lambda program: replace(program, recycles=False), lambda e, _: e.run())
    assert np.isfinite(unplanned).all()
    for rewrite in (lambda program: program, smallest):
        assert_live_buffers_are_apart(rewrite(training.step.passes[-1].program))
        np.testing.assert_array_equal(trained(training, rewrite, run_poisoned), unplanned)


def test_the_random_graphs_exercise_recomputation():
    programs = [training_of(seed).step.passes[-1].program for seed in SEEDS]
    repeated = {
        op.name for p in programs for op in smallest(p).ops if any(x.buffer.recomputes for x in op.writes)
    }
    assert {"dropout", "affine_forward", "conv_forward"} <= repeated
    assert repeated.isdisjoint({"batch_moments", "affine_forward_and_moments"}), "these move statistics"


@pytest.mark.parametrize("seed", range(5))
def test_packing_random_blocks_stays_near_the_lower_bound(seed):
    random = np.random.default_rng(seed)
    spans = zip(random.integers(0, 200, 150), random.geometric(0.1, 150), strict=True)
    blocks = [Block(256 * int(random.integers(1, 99)), int(at), int(at + length), {}) for at, length in spans]
    assert live_bytes(blocks).max() <= pack(blocks) <= 1.12 * live_bytes(blocks).max()
    for a, b in combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset


def test_ops_set_aside_share_nothing_with_those_beside_them():
    t = Trace(Job(cpu().target))
    source = t.full((1024,), 1)
    t.aside = True
    side = [source]
    for _ in range(4):
        side.append(t.copy(side[-1], t.like(source)))
    t.aside = False
    main = [t.combine(2, source)]
    main.append(t.combine(2, main[-1]))
    t.emit(Join())
    t.add(side[-1], main[-1])
    plan = plan_memory(t.program())
    assert not any(overlap(plan, a.buffer, b.buffer) for a in side for b in main)
    assert len({plan.offsets[x.buffer] for x in side[1:-1]}) == 2


def test_a_part_placed_in_a_larger_tensor_is_not_copied():
    t = Trace(Job(cpu(Precision.FP32).target))
    part, whole = t.full((2, 8), 3), t.empty((4, 8))
    t.place(part, whole.narrow(0, 2, 2))
    t.place(part, whole.narrow(0, 0, 2))  # it cannot lie in two places
    t.keep(whole)
    assert [op.name for op in t.ops] == ["fill", "combine"]
    executable = Runtime(cpu(), t.job).load(t.program())
    executable.run()
    assert (executable.read(whole) == 3).all()


def test_only_a_large_job_on_a_cpu_drops_activations_with_no_budget():
    def activations(kind, batch_size, switch=""):
        solver = parse_solver(f"net_param {{ {switch} {residual_net()} }}")
        return (
            DryRun(solver, planning_target(DeviceRequest(kind, threads=1))).footprint(batch_size).activations
        )

    off = 'disable_pass: "drop_activations"'
    assert activations("cpu", 2**15) < 0.9 * activations("cpu", 2**15, off)
    assert activations("cpu", 64) == activations("cpu", 64, off)
    assert activations("gpu", 2**15) == activations("gpu", 2**15, off)
