"""Where the time of a pass or of a training step goes."""

import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import cast

from caffepy import comm, logs
from caffepy.comm.collectives import Collectives
from caffepy.diagnose.trace_file import Span, TraceFile
from caffepy.files import StrPath
from caffepy.graph import Graph
from caffepy.graph.gradients import Gradients
from caffepy.net.net import Execute, Net
from caffepy.net.stretch import StretchTracer
from caffepy.program.ops import AwaitBuckets, Collective, Op, ReduceBucket, Stage
from caffepy.runtime import Executable, Runtime
from caffepy.solver.solver import Solver


class Timeline:
    """Runs programs piece by piece, waiting for the device after each. It keeps the totals of the spans."""

    def __init__(self, runtime: Runtime, *, by_layer: bool) -> None:
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)  # by layer and activity
        self.laps = array("d")
        self._spans: list[Span] = []  # of the present lap
        self._last_end = 0.0
        self._runtime = runtime
        self._by_layer = by_layer
        self._pieces: dict[Executable, list[tuple[int, int]]] = {}

    def record(
        self, step: Callable[[Execute], object], iterations: int, trace: TraceFile | None = None
    ) -> "Timeline":
        collectives = cast(Collectives | None, self._runtime.collectives)
        transfers: list[tuple[str, float, float]] = []
        # Each piece is bound to memory, and on a GPU captured, when it first runs.
        step(self._run)
        if collectives:
            collectives.transfers = transfers
        comm.world().barrier()
        origin = time.perf_counter()
        for _ in range(iterations):
            self._spans.clear()
            self._last_end = start = time.perf_counter()
            step(self._run)
            self.laps.append(time.perf_counter() - start)
            self._spans += [Span(name, "transfer", start, end) for name, start, end in transfers]
            transfers.clear()
            for span in self._spans:
                self.seconds[span.layer, span.activity] += span.end - span.start
            if trace:
                trace.add_lap(self._spans, origin)
        if collectives:
            collectives.transfers = None
        return self

    def mean_ms(self, *activities: str) -> float:
        total = sum(seconds for (_, activity), seconds in self.seconds.items() if activity in activities)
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
        self._spans.append(Span(layer, activity, self._last_end, now))
        self._last_end = now


def time_net(net: Net, iterations: int, trace: StrPath | None = None) -> None:
    def backward(tracer: StretchTracer) -> None:
        tracer.backward(Gradients(tracer.graph, {}))

    def step(execute: Execute) -> None:
        net.feed(has_backward=True)
        net.run(backward=backward, execute=execute)

    logs.info("Performing Forward")
    step(Executable.run)
    net.runtime.check_errors()
    logs.info(f"Initial loss: {net.loss():g}")
    logs.info("Performing Backward")
    _benchmark(net.graph, net.runtime, step, iterations, trace)
    logs.info("*** Benchmark ends ***")


def time_solver(solver: Solver, iterations: int, trace: StrPath | None = None) -> None:
    layers, whole = _benchmark(
        solver.training.graph, solver.runtime, solver.stepper.advance, iterations, trace
    )
    solver.stepper.check()
    step_ms = 1000 * sum(whole.laps) / iterations
    logs.info(f"Average Data wait: {whole.mean_ms('data'):g} ms.")
    logs.info(f"Average Update: {layers.mean_ms('update'):g} ms.")
    if solver.world.size > 1:
        transfer, wait = whole.mean_ms("transfer"), whole.mean_ms("wait")
        logs.info(f"Average Exchange inside layers: {layers.mean_ms('exchange'):g} ms.")
        logs.info(f"Average Gradient transfer: {transfer:g} ms.")
        hidden = f" ({max(0, 1 - wait / transfer):.0%} of the transfer is hidden)" if transfer else ""
        logs.info(f"Average Gradient wait: {wait:g} ms{hidden}.")
    logs.info(f"Average Step: {step_ms:g} ms ({1000 * solver.samples_per_update / step_ms:g} samples/s).")
    logs.info("*** Benchmark ends ***")


def _benchmark(
    graph: Graph, runtime: Runtime, step: Callable[[Execute], object], iterations: int, trace: StrPath | None
) -> tuple[Timeline, Timeline]:
    logs.info("*** Benchmark begins ***")
    logs.info(f"Testing for {iterations} iterations.")
    with TraceFile.writing(trace) if trace else nullcontext() as trace_file:
        layers = whole = Timeline(runtime, by_layer=True).record(step, iterations, trace_file)
    if runtime.job.target.kind != "cpu":  # Waiting for a GPU after every layer would inflate the totals.
        whole = Timeline(runtime, by_layer=False).record(step, iterations)
    for number, seconds in enumerate(whole.laps, 1):
        logs.info(f"Iteration: {number} forward-backward time: {1000 * seconds:g} ms.")
    _log_layers(graph, layers)
    logs.info(f"Average Forward pass: {whole.mean_ms('data', 'forward'):g} ms.")
    logs.info(f"Average Backward pass: {whole.mean_ms('backward'):g} ms.")
    logs.info(f"Average Forward-Backward: {1000 * sum(whole.laps) / iterations:g} ms.")
    logs.info(f"Total Time: {1000 * sum(whole.laps):g} ms.")
    if trace:
        logs.info(f"Wrote {trace}")
    return layers, whole


def _log_layers(graph: Graph, timeline: Timeline) -> None:
    """Fused layers have one line between them. The time to feed the net goes to its first layer."""
    names = [node.layer.name for node in graph.nodes]
    seconds = defaultdict(float, timeline.seconds)
    seconds[names[0], "forward"] += seconds["", "data"]
    logs.info("Average time per layer: ")
    for name in dict.fromkeys(names):
        for stage in ("forward", "backward"):
            logs.info(f"{name:>10}\t{stage}: {1000 * seconds[name, stage] / len(timeline.laps):g} ms.")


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
