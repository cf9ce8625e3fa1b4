"""Chooses a cuDNN engine for each convolution by timing the candidates, and remembers the choice."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice, tee

from caffepy import logs
from caffepy.devices.base import Address
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.cache import cached
from caffepy.devices.cuda.capture import CudaGraph
from caffepy.devices.cuda.context import Context, DeviceMemory, Launch, OutOfMemory
from caffepy.devices.cuda.cudnn import Cudnn, CudnnError
from caffepy.devices.cuda.plans import Plan, candidate_plans
from caffepy.devices.cuda.problems import Problem
from caffepy.devices.cuda.timing import seconds_in_graph
from caffepy.program.ops import Conv

_CANDIDATES = 10
_REMEMBERED = 4096  # choices; a detector brings new ones with every image
_LAST_RESORT = 1e9  # the cost of an engine that would keep a whole step out of its graph
_OLDEST_CUDNN = 90000


def open_cudnn(context: Context) -> Cudnn | None:
    library = libraries.shared_library("cudnn")
    try:
        if library and (cudnn := Cudnn(library)).version >= _OLDEST_CUDNN:
            with context.gpu.capture_lock:
                cudnn.handle(context.main.handle)
                cudnn.handle(context.side.handle)
            return cudnn
        reason = "cuDNN 9 is not installed"
    except CudnnError as error:
        reason = f"cuDNN does not start ({error})"
    logs.warning(f"{reason}, so convolutions will be slow; {libraries.INSTALL}")
    return None


class Engines:
    def __init__(self, context: Context, cudnn: Cudnn) -> None:
        self.cudnn = cudnn
        self._context = context
        self._chosen: dict[tuple[Problem, bool], Plan | None] = {}

    def bind(self, problem: Problem, op: Conv, address: Address, *, timed: bool) -> Launch | None:
        """None if no engine takes this convolution. Unless `timed`, the first that runs is taken."""
        assert op.workspace
        addresses = [address(x) for x in (op.x, op.w, op.y)]
        if (problem, timed) not in self._chosen:
            if len(self._chosen) == _REMEMBERED:
                del self._chosen[next(iter(self._chosen))]
            self._chosen[problem, timed] = self._choose(problem, op, addresses, timed)
        plan = self._chosen[problem, timed]
        return plan.bind(addresses, address(op.workspace)) if plan else None

    def _candidates(self, problem: Problem) -> Iterator[Plan]:
        handle = self.cudnn.handle(self._context.main.handle)
        return islice(candidate_plans(self.cudnn, handle, problem), _CANDIDATES)

    def cache_key(self, problem: Problem) -> str:
        card = self._context.card
        return f"{card.name} {card.multiprocessors} {self.cudnn.version} {problem}"

    def _choose(self, problem: Problem, op: Conv, addresses: list[int], timed: bool) -> Plan | None:
        entrants, again = tee(self._candidates(problem))  # a plan may take a compilation to build

        def race() -> bytes:
            costs = self._try_out(entrants, op, addresses, timed=timed)
            self._context.release_retired()  # no plan counts the memory of the trial
            if min(costs, default=math.inf) == math.inf:
                raise CudnnError("no engine runs")
            return b"%d" % costs.index(min(costs))

        try:
            index = int(cached(self.cache_key(problem), ".engine", race) if timed else race())
        except OutOfMemory:
            index = 0
        except CudnnError:
            logs.warning(
                f"layer '{op.layer}': no cuDNN engine takes its {op.name} within "
                f"{problem.workspace_bytes >> 20} "
                "MiB of workspace, so it will be slow; a higher `richness` in the solver may help"
            )
            return None
        plans = list(islice(again, index + 1))
        return plans[-1] if plans else None

    def _try_out(self, plans: Iterator[Plan], op: Conv, addresses: list[int], *, timed: bool) -> list[float]:
        """Writes to memory of its own, as the op's output and workspace may hold live values just now."""
        output = DeviceMemory(self._context, op.output.nbytes)
        trial = list(addresses)
        trial[(2, 0, 1)[op.direction]] = output.address
        costs: list[float] = []
        for plan in plans:
            costs.append(self._cost(plan, trial, timed))
            if not timed and costs[-1] == 0:
                break
        return costs

    def _cost(self, plan: Plan, addresses: list[int], timed: bool) -> float:
        context = self._context
        workspace = DeviceMemory(context, plan.workspace_bytes)
        try:
            queue_work = partial(plan.bind(addresses, workspace.address), context.main)
            queue_work()  # this also loads the engine's code
        except CudnnError:
            return math.inf
        try:
            if timed:
                return seconds_in_graph(context, queue_work)
            CudaGraph(context, queue_work)
            return 0
        except RuntimeError:
            return _LAST_RESORT
