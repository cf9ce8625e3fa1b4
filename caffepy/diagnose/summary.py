"""A footprint as JSON, as a table and as a picture."""

from caffepy.program import Role
from caffepy.program.ops import Stage
from caffepy.program.packing import live_bytes
from caffepy.report.figures import figure
from caffepy.solver.memory.footprint import MIB, Footprint, size_text

_KEYS = (
    "parameters",
    "solver_state",
    "activations_unplanned",
    "activations",
    "workspace",
    "data",
    "test_nets",
    "runtime",
    "peak",
    "unified",
)
_COLLECTIVES = {"ReduceBucket": "gradients"}
_LARGEST_SHOWN = 6


def as_json(footprint: Footprint) -> dict[str, object]:
    return {key: getattr(footprint, key) for key in _KEYS} | {
        "communicated": footprint.communicated.total(),
        "estimated": ["workspace", "runtime"] if footprint.on_gpu else [],
    }


def as_table(footprint: Footprint) -> str:
    f, job = footprint, footprint.graph.context.job
    ranks = f"each of {job.ranks} ranks" if job.ranks > 1 else "one rank"
    saving = 1 - f.activations / max(f.activations_unplanned, 1)
    packing = f.plan.nbytes / f.plan.lower_bound if f.plan.nbytes else 1
    repeats = sum(any(x.buffer.recomputes for x in op.writes) for op in f.passes[-1].ops)
    rows = [
        ("parameters", f.parameters, ""),
        ("solver state", f.solver_state, "history and stored gradients"),
        (
            "activations",
            f.activations,
            f"{size_text(f.activations_unplanned)} unplanned: {saving:.0%} saved" * (saving > 0),
        ),
        ("workspace", f.workspace, "estimate: cuDNN picks its engines on the card" * f.on_gpu),
        ("data buffers", f.data, ""),
        ("test nets", f.test_nets, "beyond the arena that they share" * bool(f.tests)),
        (
            "runtime",
            f.runtime,
            "estimate: CUDA context and libraries" if f.on_gpu else "interpreter and libraries",
        ),
        ("peak", f.peak, ""),
    ]
    if f.unified:
        rows.append(("unified memory", f.unified, "besides; it moves between card and host"))
    buffers = sorted([*f.lasting_buffers, *f.plan.offsets], key=lambda buffer: -buffer.nbytes)[
        :_LARGEST_SHOWN
    ]
    sent = [(_COLLECTIVES.get(name, name), nbytes, "") for name, nbytes in f.communicated.items()]
    device = "GPU" if f.on_gpu else "CPU"
    sections = [
        _section(f"Memory of {ranks} ({device}, {job.target.precision.value})", rows),
        f"The arena is {size_text(f.plan.nbytes)}, {packing:.3f} times the most that is live at once."
        + f" {repeats} ops run twice to fit the budget." * bool(repeats),
        _section("Largest tensors", [(b.role.value, b.nbytes, b.name) for b in buffers]),
    ]
    return "\n\n".join([*sections, _section("Communicated each step", sent)] if sent else sections)


def plot_plan(footprint: Footprint, path: str) -> None:
    """Each block of the arena as a rectangle: its lifetime against its addresses."""
    plan, ops = footprint.plan, footprint.passes[-1].ops
    with figure(path, 11, 6) as picture:
        axes = picture.add_subplot(
            title=footprint.graph.spec.name, xlabel="op", ylabel="offset in the arena (MiB)"
        )
        kinds: dict[str, list[tuple[float, ...]]] = {}
        for block in plan.blocks:
            buffer = next(iter(block.buffers), None)
            in_forward = ops[min(block.first, len(ops) - 1)].stage is Stage.FORWARD
            kind = "written in forward" if in_forward else "written in backward"
            if buffer and (buffer.role is Role.WORKSPACE or buffer.recomputes):
                kind = "workspace" if buffer.role is Role.WORKSPACE else "recomputed"
            rectangle = (block.first, block.nbytes / MIB, block.last + 1 - block.first, block.offset / MIB)
            kinds.setdefault(kind, []).append(rectangle)
        for kind, rectangles in sorted(kinds.items(), reverse=True):
            axes.bar(
                *zip(*rectangles, strict=True), align="edge", edgecolor="white", linewidth=0.3, label=kind
            )
        axes.stairs(live_bytes(plan.blocks) / MIB, color="black", linewidth=0.8, label="live bytes")
        axes.legend()


def _section(title: str, rows: list[tuple[str, int, str]]) -> str:
    lines = (f"  {name:<15}{size_text(nbytes):>12}   {note}".rstrip() for name, nbytes, note in rows)
    return "\n".join([title, *lines])
