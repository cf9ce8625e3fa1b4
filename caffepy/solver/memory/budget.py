"""Fits a job to `mem_param.budget_mb`, and refuses one that cannot fit its device."""

from dataclasses import dataclass, replace
from math import ceil

from caffepy import logs
from caffepy.devices import Device
from caffepy.errors import UserError
from caffepy.program import Precision, Program
from caffepy.program.recompute import Recomputation, recompute_to_fit
from caffepy.schema import where
from caffepy.solver.memory.footprint import MIB, Footprint, size_text
from caffepy.solver.training import Training

_LARGE_SHARE = 0.1  # of the peak, for a part to be worth advice


@dataclass(frozen=True)
class Fit:
    variants: dict[Program, Recomputation]
    peak: int

    @property
    def cost(self) -> float:
        return max(variant.cost for variant in self.variants.values())


def fit(footprint: Footprint, limit: int) -> Fit:
    """The least recomputation that brings the peak down to `limit` or, failing that, the lowest peak."""
    arena = max(limit - footprint.outside_arena, footprint.other_arena)
    variants = {program: recompute_to_fit(program, arena) for program in dict.fromkeys(footprint.passes)}
    needed = max(footprint.other_arena, *(variant.nbytes for variant in variants.values()))
    return Fit(variants, footprint.outside_arena + needed)


def apply_budget(footprint: Footprint) -> Footprint:
    """Rewrites the footprint's programs to fit the net's budget, if it has one."""
    spec = footprint.graph.spec
    limit = int(spec.mem_param.budget_mb * MIB)
    if limit <= 0 or footprint.peak <= limit:
        return footprint
    found = fit(footprint, limit)
    if found.peak > limit:
        problem = f"{where(spec, 'mem_param') or 'mem_param'}: budget_mb is {spec.mem_param.budget_mb:g}"
        raise UserError(
            f"{problem}, but the smallest possible is {ceil(found.peak / MIB)}.{_text(_savings(footprint))}"
        )
    for program, variant in found.variants.items():
        program.ops = variant.program.ops
    return replace(footprint)  # forgets the old plan


def advice(footprint: Footprint, limit: int) -> list[str]:
    """What to change so that the job needs no more than `limit`."""
    found = fit(footprint, limit)
    if found.peak > limit:
        return _savings(footprint)
    budget = f"mem_param {{ budget_mb: {limit // MIB} }}"
    return [
        f"Add {budget} to the net: recomputing costs about {found.cost:.0%} more work.",
        *_savings(footprint),
    ]


def check_memory(training: Training, device: Device, ranks_sharing: int = 1) -> None:
    """Applies the budget, logs the plan, and stops before anything is allocated if the device is too small.

    On a CPU, `ranks_sharing` ranks divide the node's memory."""
    footprint = apply_budget(Footprint.of(training))
    if training.graph.spec.mem_param.budget_mb > 0:  # Other shapes and kept blobs get the same room.
        training.net.programs.arena_limit = footprint.arena
    parts = {
        "parameters": footprint.parameters,
        "solver state": footprint.solver_state,
        "arena": footprint.arena,
    }
    detail = ", ".join(f"{name} {size_text(nbytes)}" for name, nbytes in parts.items())
    logs.info(f"Memory plan: {size_text(footprint.peak)} a rank ({detail})")
    # The runtime's share is taken already.
    available = footprint.runtime + device.available_bytes() // (1 if footprint.on_gpu else ranks_sharing)
    if footprint.peak > available:
        problem = (
            f"the job needs {size_text(footprint.peak)} a rank, but only {size_text(available)} is available"
        )
        raise UserError(f"{problem} on {device.description}.{_text(advice(footprint, available))}")


def _savings(footprint: Footprint) -> list[str]:
    graph, large = footprint.graph, _LARGE_SHARE * footprint.peak
    job, tips = graph.context.job, []
    if not all(program.recycles for program in footprint.passes):
        tips.append("Let blobs share memory: remove optimize_train or optimize_test: false from mem_param.")
    if footprint.plan.nbytes > large:
        tips.append("Lower batch_size, and raise iter_size or the number of ranks to keep the total.")
        if job.target.precision is not Precision.BF16:
            tips.append("Set precision: BF16 in the solver, which halves the activations.")
    if footprint.test_nets > large:
        tips.append("Lower the test net's batch_size, and raise test_iter.")
    if footprint.tables > large:
        tips.append("Shrink the tables: use smaller data or verification sets, or remove images_per_class.")
    for layer in graph.layers:
        weights = max(layer.parameters, key=lambda parameter: parameter.data.nbytes, default=None)
        if weights is None or weights.data.nbytes <= large:
            continue
        if weights.rows is not None or layer.spec.need_model_parallel:
            tips.append(f"Use more ranks: layer '{layer.name}' is divided among them.")
        elif layer.is_loss or len(weights.shape) == 2:
            fused = "" if layer.is_loss else "if it is a classifier, make it an InnerProductSoftmaxWithLoss; "
            tips.append(f"Shard layer '{layer.name}' over the ranks: {fused}set need_model_parallel: true.")
        if footprint.on_gpu and not weights.data.buffer.managed:
            tips.append(
                f"Set use_unify_mem: true on layer '{layer.name}', so that it can spill to host memory."
            )
    return tips


def _text(tips: list[str]) -> str:
    return "".join(f"\n  {tip}" for tip in tips)
