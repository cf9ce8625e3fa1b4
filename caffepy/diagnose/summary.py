"""A footprint as JSON, as a table and as a picture."""

from caffepy.diagnose.work import Card, bytes_moved, device_ops, flops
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
    "tables",
    "test_nets",
    "runtime",
    "peak",
    "weight_copies",
    "unified",
    "host_peak",
    "snapshot_bytes",
)
_COLLECTIVES = {"ReduceBucket": "gradients"}
_LARGEST_SHOWN = 6


def as_json(footprint: Footprint, card: Card | None = None) -> dict[str, object]:
    return {key: getattr(footprint, key) for key in _KEYS} | {
        **_work(footprint, card),
        "communicated": footprint.communicated.total(),
        "estimated": ["workspace", "runtime"] if footprint.on_gpu else [],
    }


def as_table(footprint: Footprint, card: Card | None = None) -> str:
    f, job = footprint, footprint.graph.context.job
    ranks = f"each of {job.ranks} ranks" if job.ranks > 1 else "one rank"
    saving = 1 - f.activations / max(f.activations_unplanned, 1)
    packing = f.plan.nbytes / f.plan.lower_bound if f.plan.nbytes else 1
    repeats = sum(any(x.buffer.recomputes for x in op.writes) for op in f.largest_pass.ops)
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
        ("tables", f.tables, "they grow with the data and the verification sets" * bool(f.tables)),
        ("test nets", f.test_nets, "beyond the arena that they share" * bool(f.tests)),
        (
            "runtime",
            f.runtime,
            "estimate: CUDA context and libraries" if f.on_gpu else "interpreter and libraries",
        ),
        ("peak", f.peak, ""),
    ]
    if f.weight_copies:
        rows.append(
            ("weight copies", f.weight_copies, "besides, in pycaffe and the commands that give features")
        )
    if f.unified:
        rows.append(("unified memory", f.unified, "besides; it moves between card and host"))
    if f.on_gpu:
        rows.append(
            ("on the host", f.host_peak, "besides, roughly: libraries, tables and prefetched batches")
        )
    if f.snapshot_bytes:
        rows.append(("a snapshot", f.snapshot_bytes, "on disk, for the whole job"))
    buffers = sorted([*f.lasting_buffers, *f.plan.offsets], key=lambda buffer: -buffer.nbytes)[
        :_LARGEST_SHOWN
    ]
    sent = [(_COLLECTIVES.get(name, name), nbytes, "") for name, nbytes in f.communicated.items()]
    device = "GPU" if f.on_gpu else "CPU"
    sections = [
        _section(f"Memory of {ranks} ({device}, {job.target.precision.value})", rows),
        f"The arena is {size_text(f.plan.nbytes)}, {packing:.3f} times the most that is live at once."
        + f" {repeats} ops run twice, to save memory." * bool(repeats),
        _section("Largest tensors", [(b.role.value, b.nbytes, b.name) for b in buffers]),
    ]
    if sent:
        sections.append(_section("Communicated each step", sent))
    return "\n\n".join([*sections, _work_text(footprint, card)])


def plot_plan(footprint: Footprint, path: str) -> None:
    """Each block of the arena as a rectangle: its lifetime against its addresses."""
    plan, ops = footprint.plan, footprint.largest_pass.ops
    with figure(path, 11, 6) as picture:
        from matplotlib.collections import PolyCollection

        axes = picture.add_subplot(
            title=footprint.graph.spec.name, xlabel="op", ylabel="offset in the arena (MiB)"
        )
        kinds: dict[str, list[list[tuple[float, float]]]] = {}
        for block in plan.blocks:
            buffer = next(iter(block.buffers), None)
            in_forward = ops[min(block.first, len(ops) - 1)].stage is Stage.FORWARD
            kind = "written in forward" if in_forward else "written in backward"
            if buffer and (buffer.role is Role.WORKSPACE or buffer.recomputes):
                kind = "workspace" if buffer.role is Role.WORKSPACE else "recomputed"
            left, right = block.first, block.last + 1
            low, high = block.offset / MIB, (block.offset + block.nbytes) / MIB
            kinds.setdefault(kind, []).append([(left, low), (left, high), (right, high), (right, low)])
        for colour, (kind, rectangles) in enumerate(sorted(kinds.items(), reverse=True)):
            axes.add_collection(PolyCollection(rectangles, label=kind, fc=f"C{colour}", ec="white", lw=0.3))
        axes.stairs(live_bytes(plan.blocks) / MIB, color="black", linewidth=0.8, label="live bytes")
        axes.legend(loc="upper right")  # The search for the best place would visit every block.


def _work(footprint: Footprint, card: Card | None) -> dict[str, float]:
    ops, precision = device_ops(footprint.passes), footprint.graph.context.job.target.precision
    work: dict[str, float] = {
        "device_ops": len(ops),
        "bytes_moved": sum(map(bytes_moved, ops)),
        "flops": sum(map(flops, ops)),
    }
    if card:
        work["modelled_step_seconds"] = sum(card.seconds(op, precision) for op in ops)
    return work


def _work_text(footprint: Footprint, card: Card | None) -> str:
    work = _work(footprint, card)
    text = (
        f"A step has {work['device_ops']:,} ops, which move {work['bytes_moved'] / 1e9:,.2f} GB "
        f"and multiply matrices for {work['flops'] / 1e9:,.1f} GFLOP."
    )
    if card:
        text += (
            f"\nOn an {card.name} they would take {1000 * work['modelled_step_seconds']:,.1f} ms. "
            "That is a model, not a measurement, and leaves out communication and the wait for data."
        )
    return text


def _section(title: str, rows: list[tuple[str, int, str]]) -> str:
    lines = (f"  {name:<15}{size_text(nbytes):>12}   {note}".rstrip() for name, nbytes, note in rows)
    return "\n".join([title, *lines])
