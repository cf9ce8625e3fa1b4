"""Where the time of a pass or of a training step goes."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby
from typing import NamedTuple, cast

from caffepy import comm, log
from caffepy.comm.collectives import Collectives
from caffepy.files import StrPath, write_text
from caffepy.graph import Graph
from caffepy.graph.gradients import Gradients
from caffepy.net.net import Execute, Net
from caffepy.net.stretch import StretchTracer
from caffepy.program.ops import AwaitBuckets, Collective, Op, ReduceBucket, Stage
from caffepy.runtime import Executable, Runtime
from caffepy.solver.solver import Solver


class Span(NamedTuple):
    layer: str
    activity: str  # a stage, or "data", "exchange" (inside a layer), "wait" (for buckets) or "transfer"
    start: float
    end: float


class Timeline:
    """Runs programs piece by piece, waiting for the device after each."""

    def __init__(self, runtime: Runtime, *, by_layer: bool) -> None:
        self.spans: list[Span] = []
        self.laps: list[float] = []
        self.origin = self._last_end = 0.0
        self._runtime = runtime
        self._by_layer = by_layer
        self._pieces: dict[Executable, list[tuple[int, int]]] = {}

    def record(self, step: Callable[[Execute], object], iterations: int) -> "Timeline":
        collectives = cast(Collectives | None, self._runtime.collectives)
        transfers: list[tuple[str, float, float]] = []
        # Each piece is bound to memory, and on a GPU captured, when it first runs.
        step(self._run)
        self.spans.clear()
        if collectives:
            collectives.transfers = transfers
        comm.world().barrier()
        self.origin = time.perf_counter()
        for _ in range(iterations):
            self._last_end = start = time.perf_counter()
            step(self._run)
            self.laps.append(time.perf_counter() - start)
        if collectives:
            collectives.transfers = None
        self.spans += [Span(name, "transfer", start, end) for name, start, end in transfers]
        return self

    def mean_ms(self, *activities: str) -> float:
        total = sum(span.end - span.start for span in self.spans if span.activity in activities)
        return 1000 * total / len(self.laps)

    def _run(self, executable: Executable) -> None:
        self._note("", "data")
        ops = executable.program.ops
        if executable not in self._pieces:
            self._pieces[executable] = list(_stretches(ops, self._piece_of))
        for start, stop in self._pieces[executable]:
            executable.run(start, stop)
            self._runtime.device.synchronize()
            self._note(ops[start].layer, _activity(ops[start]))

    def _piece_of(self, op: Op) -> Hashable:
        if self._by_layer:
            return op.node, _activity(op)
        return op.stage == Stage.FORWARD, isinstance(op, AwaitBuckets)

    def _note(self, layer: str, activity: str) -> None:
        now = time.perf_counter()
        self.spans.append(Span(layer, activity, self._last_end, now))
        self._last_end = now


def time_net(net: Net, iterations: int, trace: StrPath | None = None) -> None:
    def backward(tracer: StretchTracer) -> None:
        tracer.backward(Gradients(tracer.graph, {}))

    def step(execute: Execute) -> None:
        net.feed(has_backward=True)
        net.run(backward=backward, execute=execute)

    log.info("Performing Forward")
    step(Executable.run)
    net.runtime.check_errors()
    log.info(f"Initial loss: {net.loss():g}")
    log.info("Performing Backward")
    _benchmark(net.graph, net.runtime, step, iterations, trace)
    log.info("*** Benchmark ends ***")


def time_solver(solver: Solver, iterations: int, trace: StrPath | None = None) -> None:
    layers, whole = _benchmark(
        solver.training.graph, solver.runtime, solver.stepper.advance, iterations, trace
    )
    solver.stepper.check()
    step_ms = 1000 * sum(whole.laps) / iterations
    log.info(f"Average Data wait: {whole.mean_ms('data'):g} ms.")
    log.info(f"Average Update: {layers.mean_ms('update'):g} ms.")
    if solver.world.size > 1:
        transfer, wait = whole.mean_ms("transfer"), whole.mean_ms("wait")
        log.info(f"Average Exchange inside layers: {layers.mean_ms('exchange'):g} ms.")
        log.info(f"Average Gradient transfer: {transfer:g} ms.")
        hidden = f" ({max(0, 1 - wait / transfer):.0%} of the transfer is hidden)" if transfer else ""
        log.info(f"Average Gradient wait: {wait:g} ms{hidden}.")
    log.info(f"Average Step: {step_ms:g} ms ({1000 * solver.samples_per_update / step_ms:g} samples/s).")
    log.info("*** Benchmark ends ***")


def _benchmark(
    graph: Graph, runtime: Runtime, step: Callable[[Execute], object], iterations: int, trace: StrPath | None
) -> tuple[Timeline, Timeline]:
    log.info("*** Benchmark begins ***")
    log.info(f"Testing for {iterations} iterations.")
    layers = whole = Timeline(runtime, by_layer=True).record(step, iterations)
    if runtime.job.target.kind != "cpu":  # Waiting for a GPU after every layer would inflate the totals.
        whole = Timeline(runtime, by_layer=False).record(step, iterations)
    for number, seconds in enumerate(whole.laps, 1):
        log.info(f"Iteration: {number} forward-backward time: {1000 * seconds:g} ms.")
    _log_layers(graph, layers)
    log.info(f"Average Forward pass: {whole.mean_ms('data', 'forward'):g} ms.")
    log.info(f"Average Backward pass: {whole.mean_ms('backward'):g} ms.")
    log.info(f"Average Forward-Backward: {1000 * sum(whole.laps) / iterations:g} ms.")
    log.info(f"Total Time: {1000 * sum(whole.laps):g} ms.")
    if trace:
        _write_trace(layers, trace)
    return layers, whole


def _log_layers(graph: Graph, timeline: Timeline) -> None:
    """Fused layers have one line between them. The time to feed the net goes to its first layer."""
    names = [node.layer.name for node in graph.nodes]
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for span in timeline.spans:
        line = (names[0], "forward") if span.activity == "data" else (span.layer, span.activity)
        seconds[line] += span.end - span.start
    log.info("Average time per layer: ")
    for name in dict.fromkeys(names):
        for stage in ("forward", "backward"):
            log.info(f"{name:>10}\t{stage}: {1000 * seconds[name, stage] / len(timeline.laps):g} ms.")


def _write_trace(timeline: Timeline, path: StrPath) -> None:
    """In the format of chrome://tracing and Perfetto: a process for each rank, a row for its transfers."""
    world = comm.world()
    events = [
        {
            "name": f"{span.layer} {span.activity}".strip(),
            "cat": span.activity,
            "ph": "X",
            "pid": world.rank,
            "tid": int(span.activity == "transfer"),
            "ts": round(1e6 * (span.start - timeline.origin), 1),
            "dur": round(1e6 * (span.end - span.start), 1),
        }
        for span in timeline.spans
    ]
    everyone = world.allgather_object(events)
    if world.rank == 0:
        write_text(path, json.dumps({"traceEvents": [event for own in everyone for event in own]}))
        log.info(f"Wrote {path}")


def _activity(op: Op) -> str:
    if isinstance(op, AwaitBuckets):
        return "wait"
    return "exchange" if isinstance(op, Collective) and not isinstance(op, ReduceBucket) else op.stage.value


def _stretches(ops: list[Op], key: Callable[[Op], Hashable]) -> Iterator[tuple[int, int]]:
    start = 0
    for _, group in groupby(ops, key):
        stop = start + len(list(group))
        yield start, stop
        start = stop
