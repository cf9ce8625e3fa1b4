"""Chooses a cuDNN engine for each convolution by timing the candidates, and remembers the choice."""

import math
from itertools import islice

from caffepy import log
from caffepy.devices.base import Address
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.cache import cached
from caffepy.devices.cuda.capture import CudaGraph
from caffepy.devices.cuda.context import Context, DeviceMemory, Event, OutOfMemory, Step
from caffepy.devices.cuda.cudnn import Cudnn, CudnnError
from caffepy.devices.cuda.plans import DATA_TYPES, Plan, Problem, candidate_plans
from caffepy.program.ops import Conv

_CANDIDATES = 10
_TIMED_RUNS = 3
_LAST_RESORT = 1e9  # the cost of an engine that would keep a whole step out of its graph
_OLDEST_CUDNN = 90000


def open_cudnn(context: Context) -> Cudnn | None:
    library = libraries.shared_library("cudnn")
    try:
        if library and (cudnn := Cudnn(library)).version >= _OLDEST_CUDNN:
            cudnn.handle(context.main.handle)
            return cudnn
        reason = "cuDNN 9 is not installed"
    except CudnnError as error:
        reason = f"cuDNN does not start ({error})"
    log.warning(f"{reason}, so convolutions will be slow; {libraries.INSTALL}")
    return None


class Engines:
    def __init__(self, context: Context, cudnn: Cudnn) -> None:
        self.cudnn = cudnn
        self._context = context
        self._chosen: dict[Problem, Plan | None] = {}

    def bind(
        self, op: Conv, address: Address, *, accumulate: bool, tf32: bool, deterministic: bool
    ) -> Step | None:
        """None if no engine takes this convolution."""
        if op.x.dtype not in DATA_TYPES:
            return None
        assert op.workspace
        addresses = [address(x) for x in (op.x, op.w, op.y)]
        problem = Problem.of(op, addresses, accumulate, tf32, deterministic)
        if problem not in self._chosen:
            self._chosen[problem] = self._choose(problem, op, addresses)
        if (plan := self._chosen[problem]) is None:
            return None
        operands = plan.operands(addresses, address(op.workspace))
        return lambda stream: plan.execute(operands, stream.handle)

    def _choose(self, problem: Problem, op: Conv, addresses: list[int]) -> Plan | None:
        card = self._context.card
        candidates = candidate_plans(self.cudnn, self.cudnn.handle(self._context.main.handle), problem)
        built: list[Plan] = []

        def race() -> bytes:
            built.extend(islice(candidates, _CANDIDATES))
            costs = self._try_out(built, op, addresses, timed=not problem.deterministic)
            self._context.release_retired()  # no plan counts the memory of the trial
            if min(costs, default=math.inf) == math.inf:
                raise CudnnError("no engine runs")
            return b"%d" % costs.index(min(costs))

        try:
            key = f"{card.name} {card.multiprocessors} {self.cudnn.version} {problem}"
            index = int(cached(key, ".engine", race))
        except OutOfMemory:
            index = 0
        except CudnnError:
            log.warning(
                f"layer '{op.layer}': no cuDNN engine takes its {op.name} within "
                f"{problem.workspace_bytes >> 20} "
                "MiB of workspace, so it will be slow; a higher `richness` in the solver may help"
            )
            return None
        built.extend(islice(candidates, max(0, index + 1 - len(built))))
        return built[min(index, len(built) - 1)] if built else None

    def _try_out(self, plans: list[Plan], op: Conv, addresses: list[int], *, timed: bool) -> list[float]:
        """Writes to memory of its own, as the op's output and workspace may hold live values just now."""
        output = DeviceMemory(self._context, op.output.nbytes)
        workspace = DeviceMemory(self._context, max((plan.workspace_bytes for plan in plans), default=0))
        trial = list(addresses)
        trial[(2, 0, 1)[op.direction]] = output.address
        return [self._cost(plan, trial, workspace.address, timed) for plan in plans]

    def _cost(self, plan: Plan, addresses: list[int], workspace: int, timed: bool) -> float:
        """Timed in a graph, as it will run. A small convolution takes the host longer to launch than the GPU
        to compute, so launches one by one would time the host."""
        context, stream = self._context, self._context.main

        def execute(times: int) -> None:
            for _ in range(times):
                plan.execute(operands, stream.handle)

        try:
            operands = plan.operands(addresses, workspace)
            execute(1)  # this also loads the engine's code
        except CudnnError:
            return math.inf
        try:
            graph = CudaGraph(context, lambda: execute(_TIMED_RUNS))
        except RuntimeError:
            return _LAST_RESORT
        if not timed:
            return 0
        start, end = Event(context, timing=True), Event(context, timing=True)
        graph.launch()  # the first launch also uploads the graph
        start.record(stream)
        graph.launch()
        end.record(stream)
        end.synchronize()
        return end.seconds_since(start)
