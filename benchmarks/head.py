"""Measures the fused classifier on the CPU, with SGD and momentum.

  speed    a step at 200,000 classes x 256 features and batch 512, taking turns with PyTorch
  margins  the same step with AdaFace and with three sub-centres, taking turns with ArcFace
  memory   peak process memory for the same, beside BVLC Caffe and PyTorch, and at batch 4096
  ranks    two one-thread ranks beside one, on the same global batch
  scale    2,000,000 x 512 on 4 ranks, a snapshot, and a resume on 2; needs 12 GiB, and 8 GiB of disk

A PReLU comes before the head, so that the features need their gradient.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from peers import Peer, is_installed, write_job

from caffepy import comm, logs
from caffepy.devices import DeviceRequest
from caffepy.errors import UserError
from caffepy.schema import parse_net, pb, read_solver, to_text
from caffepy.solver.solver import Solver

ARCFACE = "margin_param { scale: 64 m2: 0.5 }"
SHARDED = "need_model_parallel: true"
SOLVER = """net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005
random_seed: 1 snapshot_prefix: "head"
"""
REST_SECONDS = 0.2  # lets one peer's threads stop spinning before the next starts
MIB = 2**20


@dataclass(frozen=True)
class Head:
    classes: int
    features: int
    batch: int
    fields: str | None = ""  # of the fused layer; None for InnerProduct and SoftmaxWithLoss

    def net(self, drawn: bool = False) -> pb.NetParameter:
        shapes = f"shape {{ dim: {self.batch} dim: {self.features} }} shape {{ dim: {self.batch} }}"
        fillers = (
            f'data_filler {{ type: "gaussian" }} data_filler {{ type: "uniform" max: {self.classes - 1} }}'
        )
        source = f'type: "Input" input_param {{ {shapes} }}'
        if drawn:
            source = f'type: "DummyData" dummy_data_param {{ {shapes} {fillers} }}'
        product = f"""name: "fc" bottom: "x" inner_product_param {{ num_output: {self.classes}
            bias_term: false weight_filler {{ type: "gaussian" std: 0.01 }} }}"""
        head = f'{product} type: "InnerProductSoftmaxWithLoss" {self.fields}'
        if self.fields is None:
            head = f"""{product} type: "InnerProduct" top: "fc" }}
                layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" """
        return parse_net(
            f'layer {{ name: "data" top: "data" top: "label" {source} }}'
            'layer { name: "prelu" type: "PReLU" bottom: "data" top: "x" }'
            f'layer {{ {head} bottom: "label" top: "loss" }}'
        )

    def job(self, parent: Path) -> Path:
        folder = Path(tempfile.mkdtemp(dir=parent))
        write_job(self.net(), folder)
        return folder


def print_table(heads: list[str], rows: list[list[object]]) -> None:
    for cells in (heads, ["---"] * len(heads), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)


def take_turns(
    entries: dict[str, tuple[str, Path]], args: argparse.Namespace
) -> tuple[dict[str, float], dict[str, float]]:
    """Each entry's median seconds a step, and its last loss."""
    seconds: dict[str, list[float]] = {name: [] for name in entries}
    with ExitStack() as stack:
        peers = {name: stack.enter_context(Peer(*entry, args.threads)) for name, entry in entries.items()}
        losses = {name: peer.step().losses[0] for name, peer in peers.items()}
        for name in [*peers] * args.rounds:
            time.sleep(REST_SECONDS)
            steps = peers[name].step()
            seconds[name], losses[name] = seconds[name] + steps.seconds, steps.losses[0]
    return {name: statistics.median(times) for name, times in seconds.items()}, losses


def speed(head: Head, folder: Path, args: argparse.Namespace) -> None:
    plain, margin = replace(head, fields=None).job(folder), replace(head, fields=ARCFACE).job(folder)
    entries = {
        "fused": ("caffepy", head.job(folder)),
        "plain layers, fused by the pass": ("caffepy", plain),
        "ArcFace": ("caffepy", margin),
        "sample_rate: 0.1": ("caffepy", replace(head, fields="sample_rate: 0.1").job(folder)),
    }
    if is_installed("torch"):
        entries |= {"PyTorch": ("torch", plain), "PyTorch, ArcFace": ("torch_arcface", margin)}
    median, losses = take_turns(entries, args)
    baselines = dict(zip(entries, ["PyTorch", "PyTorch", "PyTorch, ArcFace", "fused"], strict=False))
    rows: list[list[object]] = []
    for name in entries:
        other = baselines.get(name, "")
        if (
            other.startswith("PyTorch")
            and other in losses
            and not abs(losses[name] / losses[other] - 1) < 1e-4
        ):
            raise UserError(f"{name} and {other} disagree on the loss: {losses[name]} and {losses[other]}")
        ratio = f"{median[other] / median[name]:.2f}x {other}" if other in median else ""
        rows.append([name, f"{median[name]:.3f}", ratio, f"{losses[name]:.4f}"])
    print_table(["head", "step s", "as fast as", "last loss"], rows)


def margins(head: Head, folder: Path, args: argparse.Namespace) -> None:
    fields = {
        "ArcFace": ARCFACE,
        "AdaFace": "margin_param { kind: ADAFACE }",
        "ArcFace, three sub-centres": "margin_param { scale: 64 m2: 0.5 sub_centers: 3 }",
    }
    entries = {name: ("caffepy", replace(head, fields=each).job(folder)) for name, each in fields.items()}
    median, _ = take_turns(entries, args)
    rows: list[list[object]] = [
        [name, f"{step:.3f}", f"{step / median['ArcFace']:.3f}x"] for name, step in median.items()
    ]
    print_table(["margin", "step s", "time over ArcFace's"], rows)


def memory(head: Head, folder: Path, args: argparse.Namespace) -> None:
    plain, larger = replace(head, fields=None).job(folder), replace(head, batch=8 * head.batch)
    entries = {
        "caffepy": ("caffepy", head.job(folder)),
        f"caffepy, batch {larger.batch}": ("caffepy", larger.job(folder)),
        "caffepy, plain layers fused by the pass": ("caffepy", plain),
        "BVLC Caffe": ("caffe", plain),
        "PyTorch": ("torch", plain),
    }
    peaks = {}
    for name, (kind, job) in entries.items():
        if is_installed(kind):
            with Peer(kind, job, args.threads, keep_freed_memory=False) as peer:
                peer.step(2)
                peaks[name] = peer.peak_rss()
    rows: list[list[object]] = [
        [name, f"{peak / MIB:,.0f}", f"{peak / peaks['caffepy']:.2f}"] for name, peak in peaks.items()
    ]
    print_table(["framework", "peak MiB", "over caffepy"], rows)


def ranks(head: Head, folder: Path, args: argparse.Namespace) -> None:
    turns = [[launch(head, count, folder, steps=2) for count in (1, 2)] for _ in range(1 + args.rounds // 2)]
    one, two = ([turn[index] for turn in turns] for index in (0, 1))
    if not abs(two[0]["loss"] / one[0]["loss"] - 1) < 1e-4:
        raise UserError(f"one rank and two disagree on the loss: {one[0]['loss']} and {two[0]['loss']}")
    seconds = [statistics.median(run["seconds"] for run in runs) for runs in (one, two)]
    rows: list[list[object]] = [
        [
            len(run["rows"]),
            f"{step:.3f}",
            f"{seconds[0] / step:.2f}x",
            f"{max(run['rows']):,}",
            f"{max(run['peaks']) / MIB:,.0f}",
        ]
        for run, step in zip((one[0], two[0]), seconds, strict=True)
    ]
    print_table(["one-thread ranks", "step s", "speed-up", "classes a rank", "peak MiB a rank"], rows)


def scale(head: Head, folder: Path, args: argparse.Namespace) -> None:
    head = Head(10 * head.classes, 2 * head.features, 32, ARCFACE)
    saved = launch(head, 4, folder, steps=3, saves_at=1)
    resumed = launch(head, 2, folder, steps=2, snapshot=f"{folder}/head_iter_1.solverstate")
    if not np.allclose(resumed["squares"], saved["squares"], rtol=1e-6, atol=0):
        raise UserError(f"the runs end with unlike weights or momentum: {saved} and {resumed}")
    files = sum(path.stat().st_size for path in folder.rglob("*") if "head_iter" in str(path))
    print(
        f"{head.classes:,} x {head.features}, batch {head.batch}; the snapshot has {files / 2**30:.2f} GiB.\n"
    )
    rows: list[list[object]] = [
        [
            name,
            f"{sum(run['peaks']) / 2**30:.2f}",
            f"{run['seconds']:.1f}",
            f"{run[cost]:.1f}",
            f"{run['loss']:.5f}",
        ]
        for name, run, cost in (
            ("4 ranks, saving", saved, "saving"),
            ("2 ranks, resuming", resumed, "starting"),
        )
    ]
    print_table(["run", "sum of peaks GiB", "step s", "save or load s", "loss at step 3"], rows)


def launch(head: Head, count: int, folder: Path, **orders: object) -> dict[str, Any]:
    """Trains the sharded head on `count` ranks, which divide its batch."""
    own = replace(head, batch=head.batch // count, fields=f"{head.fields} {SHARDED}")
    (folder / "net.prototxt").write_text(to_text(own.net(drawn=True)))
    (folder / "solver.prototxt").write_text(SOLVER)
    mpirun = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not mpirun:
        raise UserError("this part needs mpirun; install caffepy's `mpich` extra")
    command = [
        mpirun,
        "-np",
        str(count),
        sys.executable,
        str(Path(__file__).resolve()),
        "--as-rank",
        json.dumps(orders),
    ]
    return dict(
        json.loads(
            subprocess.run(
                command, cwd=folder, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            ).stdout
        )
    )


def as_rank(steps: int, saves_at: int | None = None, snapshot: str | None = None) -> None:
    world, start = comm.world(), time.perf_counter()
    logs.mute()
    solver = Solver(read_solver("solver.prototxt"), DeviceRequest("cpu", threads=1), snapshot)
    report: dict[str, object] = {"starting": time.perf_counter() - start}
    for _ in range(steps):
        if solver.iteration == saves_at:
            start = time.perf_counter()
            solver.snapshot()
            solver.snapshots.wait()
            report["saving"] = time.perf_counter() - start
        world.barrier()
        start = time.perf_counter()
        solver.stepper.advance()
        world.barrier()
        report["seconds"] = time.perf_counter() - start
    status = Path("/proc/self/status").read_text().split()
    report["peaks"] = world.allgather_object(int(status[status.index("VmHWM:") + 1]) << 10)
    weights = solver.training.graph.parameters[-1]
    blobs = map(solver.runtime.memory.view, [weights.data, *solver.training.step.updater.history[weights]])
    squares = [np.einsum("ij,ij", blob, blob, dtype=np.float64) for blob in blobs]
    report["squares"] = np.sum(world.allgather_object(squares), axis=0).tolist()
    report["rows"] = world.allgather_object(weights.data.shape[0])
    report["loss"] = statistics.mean(world.allgather_object(float(solver.training.net.outputs()["loss"])))
    solver.close()
    if world.rank == 0:
        print(json.dumps(report))


def main() -> None:
    parts = {part.__name__: part for part in (speed, margins, memory, ranks, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=["speed", "margins", "memory", "ranks"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="timed steps for each entry")
    parser.add_argument("--quick", action="store_true", help="a tenth of the classes")
    parser.add_argument("--as-rank", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank:
        with comm.shared_fate():
            return as_rank(**args.as_rank)
    head = Head(20_000 if args.quick else 200_000, 256, 512)
    if args.parts != ["scale"]:
        print(f"{head.classes:,} classes x {head.features} features, batch {head.batch}.\n")
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder, logs.silenced():
            parts[name](head, Path(folder), args)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
