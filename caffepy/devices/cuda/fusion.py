"""Lets cuDNN run a convolution and its epilogue as one launch, once a trial on the card has shown that this
gives the plain path's results in less time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from caffepy import logs
from caffepy.devices.base import Address
from caffepy.devices.cuda.cache import cached
from caffepy.devices.cuda.context import Context, DeviceMemory, Launch, OutOfMemory
from caffepy.devices.cuda.cudnn import CudnnError
from caffepy.devices.cuda.engines import Engines
from caffepy.devices.cuda.epilogues import Epilogue
from caffepy.devices.cuda.launches import Launcher
from caffepy.devices.cuda.plans import Plan, candidate_plans
from caffepy.devices.cuda.problems import Action, Problem, alignments_of
from caffepy.devices.cuda.timing import seconds_in_graph
from caffepy.devices.cuda.transfers import Transfers
from caffepy.devices.cuda.trial import Trial, agree
from caffepy.program import dtypes
from caffepy.program.ops import Op

BindPlain = Callable[[Op, Address], list[Launch]]

# cuDNN compiles a fused engine when it is planned, which takes about a second. So few are tried, and only
# where y has this many elements.
_CANDIDATES = 3
WORTH_FUSING = 1 << 21
_WORKSPACE_BYTES = 4 << 20
_MOST_CHANNELS = 1 << 16
_CHANNEL_BYTES = 4 * _MOST_CHANNELS


class _Scratch:
    """For one stream. The op's own workspace will not do, as the next op's result may lie on it."""

    def __init__(self, context: Context) -> None:
        self._memory = DeviceMemory(context, 3 * _CHANNEL_BYTES + _WORKSPACE_BYTES)
        self.zeros = self._memory.address
        self.sums = self.zeros + _CHANNEL_BYTES
        self.workspace = self.sums + 2 * _CHANNEL_BYTES
        context.runtime.memsetAsync(self.zeros, 0, _CHANNEL_BYTES, context.main.handle)


class Fusions:
    def __init__(self, context: Context, engines: Engines, launcher: Launcher, transfers: Transfers) -> None:
        self._context, self._engines = context, engines
        self._launcher, self._transfers = launcher, transfers
        self._scratch = {aside: _Scratch(context) for aside in (False, True)}
        self._chosen: dict[str, Plan | None] = {}

    def bind(self, epilogue: Epilogue, address: Address, plain: BindPlain, *, tf32: bool) -> list[Launch]:
        """Nothing if the plain path is to run."""
        conv = epilogue.conv
        if conv.y.shape[1] > _MOST_CHANNELS:
            return []
        unfused = Problem.of(conv, [], accumulate=False, tf32=tf32, deterministic=False)
        problem = replace(
            unfused,
            alignments=alignments_of(self._addresses(epilogue, address)),
            workspace_bytes=_WORKSPACE_BYTES,
            epilogue=epilogue.actions,
            leak=epilogue.leak,
        )
        key = f"{self._engines.cache_key(problem)} against {unfused.workspace_bytes}"
        if key not in self._chosen:
            self._chosen[key] = self._choose(key, problem, epilogue, address, plain)
        plan = self._chosen[key]
        return self._launches(plan, epilogue, address) if plan else []

    def _choose(
        self, key: str, problem: Problem, epilogue: Epilogue, address: Address, plain: BindPlain
    ) -> Plan | None:
        def race() -> bytes:
            winner = self._race(self._plans(problem, slice(_CANDIDATES)), problem, epilogue, address, plain)
            return b"%d" % winner.position if winner else b"plain"

        try:
            choice = cached(key, ".fusion", race)
        except OutOfMemory:
            return None
        finally:
            self._context.release_retired()  # no plan counts the memory of the trial
        return (
            next(self._plans(problem, slice(int(choice), int(choice) + 1)), None)
            if choice.isdigit()
            else None
        )

    def _plans(self, problem: Problem, positions: slice) -> Iterator[Plan]:
        cudnn = self._engines.cudnn
        return candidate_plans(cudnn, cudnn.handle(self._context.main.handle), problem, positions)

    def _race(
        self,
        candidates: Iterator[Plan],
        problem: Problem,
        epilogue: Epilogue,
        address: Address,
        plain: BindPlain,
    ) -> Plan | None:
        if not (plans := list(candidates)):
            return None
        trial = Trial(self._context, self._transfers, epilogue.ops, address)
        outputs = epilogue.follower.writes if Action.SUM in epilogue.actions and epilogue.follower else []

        def results(launches: Sequence[Launch]) -> Iterator[np.ndarray]:
            self._queue(launches)  # a second run shows an engine that adds to what the first one left
            trial.reset()
            self._queue(launches)
            return map(trial.read, epilogue.stored + outputs)

        trial.reset()
        unfused = [launch for op in epilogue.ops for launch in plain(op, trial.address)]
        wanted = list(results(unfused))
        winner, best_seconds = None, self._seconds(unfused)
        for plan in plans:
            try:
                launches = self._launches(plan, epilogue, trial.address)
                matches = all(map(partial(agree, tolerance=_tolerance(problem)), results(launches), wanted))
            except CudnnError:
                continue
            if not matches:
                logs.info(
                    f"Layer '{epilogue.conv.layer}': passing over a fused cuDNN engine whose results differ"
                )
            elif (seconds := self._seconds(launches)) < best_seconds:
                winner, best_seconds = plan, seconds
        return winner

    def _queue(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            launch(self._context.main)

    def _seconds(self, launches: Sequence[Launch]) -> float:
        try:
            return seconds_in_graph(self._context, partial(self._queue, launches))
        except RuntimeError:
            return math.inf

    def _launches(self, plan: Plan, epilogue: Epilogue, address: Address) -> list[Launch]:
        scratch = self._scratch[epilogue.conv.aside]
        launches = [plan.bind(self._addresses(epilogue, address), scratch.workspace)]
        if Action.SUM in epilogue.actions and (moments := epilogue.follower):
            # batch_moments measures from the first row of x. Given a row of zeros, it finishes cuDNN's sums.
            given = moments.arguments | {"x": scratch.zeros, "workspace": scratch.sums}
            launches.append(
                self._launcher.bind_totals(replace(moments, arguments=given, workspace=None), address)
            )
        return launches

    def _addresses(self, epilogue: Epilogue, address: Address) -> list[int]:
        addresses = [address(x) for x in epilogue.operands]
        if Action.SUM in epilogue.actions:
            sums, channels = self._scratch[epilogue.conv.aside].sums, epilogue.conv.y.shape[1]
            addresses += [sums, sums + channels * dtypes.FLOAT32.itemsize]
        return addresses


def _tolerance(problem: Problem) -> float:
    """A few roundings of the narrowest type in play."""
    if problem.dtype == dtypes.BFLOAT16:
        return 2e-2
    return 3e-3 if problem.tf32 else 1e-4
