"""Measures distillation and the light softmax on the CPU. Whatever is compared takes turns in one process.

light    steps at 1,000,000 classes x 128 features beside the full head and LVQ, and one reallocation
table    what reallocation does for accuracy, on 1,024 Gaussian clusters in 16 dimensions
teacher  a distillation step beside a student's step plus a forward pass of the teacher alone
"""

import argparse
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path

import numpy as np

from caffepy import logs
from caffepy.devices import DeviceRequest
from caffepy.graph import build_graph
from caffepy.layer_types.inputs import Input
from caffepy.net import Net
from caffepy.net.freezing import freeze
from caffepy.net.saving import save_weights
from caffepy.program import Shape
from caffepy.schema import parse_net, parse_solver, pb, read_net, to_text
from caffepy.solver.solver import Solver

MODELS = Path(__file__).resolve().parent.parent / "models"
SOLVER = 'base_lr: 0.001 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005 random_seed: 1'
FEATURES = 128
CLUSTERS = 1024
INTERVAL = 1_000_000  # never reached by stepping
GAUSSIAN = 'weight_filler { type: "gaussian" std: 0.01 }'
MIB = 2**20


def inputs(shape: Shape) -> str:
    shapes = f"shape {{ dim: {list(shape)} }} shape {{ dim: {shape[0]} }}"
    return f'layer {{ name: "data" type: "Input" top: "data" top: "label" input_param {{ {shapes} }} }}'


def head(kind: str, bottom: str, fields: str) -> str:
    return f'layer {{ name: "head" type: "{kind}" bottom: "{bottom}" bottom: "label" top: "loss" {fields} }}'


def full_head(bottom: str, classes: int) -> str:
    fields = f"inner_product_param {{ num_output: {classes} bias_term: false {GAUSSIAN} }}"
    return head("InnerProductSoftmaxWithLoss", bottom, fields)


def backbone(model: str, blob: str) -> str:
    layers = freeze(read_net(MODELS / model / "net.prototxt"), [blob], pb.NetState(), model).spec.layer
    return to_text(pb.NetParameter(layer=layers))


def open_solver(net: str, classes: int, threads: int | None, fields: str = SOLVER) -> Solver:
    solver = Solver(parse_solver(f"{fields} net_param {{ {net} }}"), DeviceRequest("cpu", threads=threads))
    random, shape = np.random.default_rng(0), solver.training.graph.nodes[0].tops[0].shape
    feed(solver, random.standard_normal(shape), random.integers(classes, size=shape[0]))
    return solver


def feed(solver: Solver, *values: np.ndarray) -> None:
    source = solver.training.graph.layers[0]
    assert isinstance(source, Input)
    for tensor, each in zip(source.tensors, values, strict=True):
        solver.runtime.memory.write(tensor, each)


def median_seconds(tasks: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for name in [*tasks] * (1 + rounds):
        start = time.perf_counter()
        tasks[name]()
        seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    for cells in (heads, ["---"] * len(heads), *rows):
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def light(args: argparse.Namespace) -> None:
    classes, batch = 50_000 if args.quick else 1_000_000, 256
    # The PReLU makes the features need their gradient.
    source = inputs((batch, FEATURES)) + 'layer { name: "prelu" type: "PReLU" bottom: "data" top: "x" }'
    fields = f"light_softmax_param {{ num_output: {classes} reallocate_interval: {INTERVAL} }}"
    solvers = {
        "light": open_solver(source + head("LightSoftmaxWithLoss", "x", fields), classes, args.threads)
    }
    reallocate(solvers["light"], classes, batch)

    lvq = head("LvqLoss", "x", f"lvq_loss_param {{ num_output: {classes} }}")
    for name, layer in {"full": full_head("x", classes), "LVQ": lvq}.items():
        solvers[name] = open_solver(source + layer, classes, args.threads)
    seconds = median_seconds({name: solver.stepper.advance for name, solver in solvers.items()}, args.rounds)
    rows = []
    for name, solver in solvers.items():
        solver.stepper.check()
        last = solver.training.graph.layers[-1]
        learned = sum(prod(each.shape) for each in last.parameters if not each.is_statistic)
        others = [*last.state.values(), *(each.data for each in last.parameters if each.is_statistic)]
        rows.append(
            [
                name,
                f"{learned:,}",
                f"{learned / (classes * FEATURES):.2%}",
                f"{sum(each.nbytes for each in others) / MIB:.0f}",
                f"{1000 * seconds[name]:,.1f}",
                f"{seconds['full'] / seconds[name]:.1f}x",
            ]
        )
    title = f"{classes:,} x {FEATURES}, batch {batch}"
    print_table([title, "weights", "of full", "table and tallies MiB", "step ms", "as fast as full"], rows)


def reallocate(solver: Solver, classes: int, batch: int) -> None:
    """The hardest case: an untrained head has seen every class once, and nearly all want to move."""
    random, layer = np.random.default_rng(1), solver.training.graph.layers[-1]
    for start in range(0, classes, batch):
        feed(
            solver,
            random.standard_normal((batch, FEATURES), np.float32),
            np.arange(start, start + batch) % classes,
        )
        solver.stepper.forward()
    began = time.perf_counter()
    layer.after_step(solver.runtime, INTERVAL)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    cells = solver.runtime.memory.read(layer.parameters[-1].data)
    if np.unique(cells).size != classes:
        raise SystemExit("two classes share a cell")
    moved = np.count_nonzero(cells != np.arange(classes))
    print_table(
        ["classes", "moved", "reallocation s", "peak MiB of the process"],
        [[f"{classes:,}", f"{moved:,}", f"{seconds:.1f}", f"{peak:,.0f}"]],
    )


def table(args: argparse.Namespace) -> None:
    seeds = [1] if args.quick else [1, 2, 3]
    rows = [
        [name, ", ".join(f"{100 * classify_clusters(interval, seed, args):.1f}" for seed in seeds)]
        for name, interval in {
            "full softmax": None,
            "light, fixed table": 0,
            "light, reallocated": 100,
        }.items()
    ]
    print_table([f"{CLUSTERS:,} drawn clusters", "accuracy % by seed"], rows)


def classify_clusters(interval: int | None, seed: int, args: argparse.Namespace) -> float:
    """The accuracy on fresh samples over the last steps, with the head alone learning."""
    batch, width, steps = 128, 16, 1500
    layer = full_head("data", CLUSTERS)
    if interval is not None:
        fields = f"light_softmax_param {{ num_output: {CLUSTERS} reallocate_interval: {interval} }}"
        layer = head("LightSoftmaxWithLoss", "data", fields)
    net = inputs((batch, width)) + layer.replace('top: "loss"', 'top: "loss" top: "accuracy"')
    schedule = f'base_lr: 0.5 lr_policy: "cosine" max_iter: {steps} momentum: 0.9 random_seed: {seed}'
    solver, random = open_solver(net, CLUSTERS, args.threads, schedule), np.random.default_rng(seed)
    centres, hits = random.standard_normal((CLUSTERS, width)), []
    for _ in range(steps):
        labels = random.integers(CLUSTERS, size=batch)
        feed(solver, centres[labels] + 0.3 * random.standard_normal((batch, width)), labels)
        solver.stepper.advance()
        hits.append(solver.training.net.outputs()["accuracy"])
    return float(np.mean(hits[-50:]))


def teacher(args: argparse.Namespace) -> None:
    rows = [distil("resnet20", "resnet20", "logits", "KnowledgeDistillation", (64, 3, 32, 32), args)]
    if not args.quick:
        rows.append(
            distil("mobilefacenet", "iresnet50", "embedding", "FeatureMimicLoss", (8, 3, 112, 112), args)
        )
    print_table(
        ["student", "teacher", "batch", "student ms", "teacher ms", "together ms", "over their sum"], rows
    )


def distil(small: str, big: str, blob: str, loss: str, shape: Shape, args: argparse.Namespace) -> list[str]:
    student = inputs(shape) + backbone(small, blob) + full_head(blob, 10)
    alone = open_solver(student, 10, args.threads)
    # One step gives the teacher's BatchNorm layers their statistics.
    trained = open_solver(inputs(shape) + backbone(big, blob) + full_head(blob, 10), 10, args.threads)
    trained.stepper.advance()
    deployed, runtime = inputs(shape) + backbone(big, blob), trained.runtime
    graph = build_graph(
        parse_net(deployed), pb.NetState(phase=pb.TEST), runtime.job, weights_from=trained.training.graph
    )
    teacher = Net(graph).start(runtime)
    teacher.write("data", np.random.default_rng(0).standard_normal(shape, np.float32))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net").write_text(deployed)
        save_weights(graph, runtime, Path(folder, "weights"))
        teaching = f"""layer {{ name: "teacher" type: "Teacher" bottom: "data" top: "taught"
            teacher_param {{ net: "{folder}/net" weights: "{folder}/weights" blob: "{blob}" }} }}
            layer {{ name: "learn" type: "{loss}" bottom: "{blob}" bottom: "taught" top: "learn" }}"""
        together = open_solver(student + teaching, 10, args.threads)
    tasks: dict[str, Callable[[], object]] = {
        "student": alone.stepper.advance,
        "teacher": teacher.run,
        "together": together.stepper.advance,
    }
    seconds = median_seconds(tasks, 3 * args.rounds)
    together.stepper.check()
    ratio = seconds["together"] / (seconds["student"] + seconds["teacher"])
    return [small, big, str(shape[0]), *(f"{1000 * each:,.1f}" for each in seconds.values()), f"{ratio:.2f}x"]


def main() -> None:
    parts = {"light": light, "table": table, "teacher": teacher}  # light first, for its peak memory
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="small sizes")
    args = parser.parse_args()
    with logs.silenced():
        for name, part in parts.items():
            if name in args.parts:
                part(args)


if __name__ == "__main__":
    main()
