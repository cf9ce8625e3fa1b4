"""Collectives on GPUs that cross the network by MPI, through pinned host memory.

A bucket is cut into lanes as in hierarchy.py. NCCL sums each lane on the GPU that owns it. The bucket
thread then takes that lane across the nodes and back, while the backward pass and later buckets go on.
NCCL shares the lanes out at the end, as only the main thread may call it. Without NCCL, each rank is a node.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from caffepy.comm.background import Background
from caffepy.comm.collectives import Collectives, describe
from caffepy.comm.hierarchy import cut_into_lanes
from caffepy.comm.mpi_world import MpiWorld
from caffepy.comm.nccl import Nccl
from caffepy.devices import Address
from caffepy.devices.cuda.context import Event, PinnedMemory, Stream
from caffepy.devices.cuda.device import Gpu
from caffepy.program import Tensor
from caffepy.program.ops import (
    AllGather,
    AllReduce,
    AwaitBuckets,
    Collective,
    Op,
    ReduceBucket,
    ReduceScatter,
)


@dataclass(frozen=True)
class _Bucket:
    name: str
    lanes: list[tuple[int, Tensor]]  # with their addresses
    staging: PinnedMemory  # for this rank's lane
    on_host: Event


class StagedCollectives(Collectives):
    def __init__(self, world: MpiWorld, gpu: Gpu, *, hierarchical: bool) -> None:
        self._gpu, self._context = gpu, gpu.context
        self._in_step = world.control.duplicate()
        self._lanes = min(world.node_sizes) if hierarchical else 1
        self._my_lane = world.local_rank if hierarchical else 0
        self._across = world.control.split(self._my_lane)
        node = world.control.split(world.node if hierarchical else world.rank)
        self._nccl = Nccl(node) if node.size > 1 else None
        self._outward = Stream(self._context, urgent=True)
        self._inward = Stream(self._context, urgent=True)
        self._background = Background()
        self._started: list[_Bucket] = []

    def bind(self, op: Op, address: Address) -> Callable[[], None]:
        match op:
            case AllReduce() | AllGather() | ReduceScatter():
                return partial(self._through_host, op, address(op.source), address(op.target))
            case ReduceBucket():
                return partial(self._start_bucket, self._prepare(op, address))
            case AwaitBuckets():
                return self._await_buckets
        raise TypeError(f"{op.name} is not a collective")

    def _through_host(self, op: Collective, source: int, target: int) -> None:
        given = self._gpu.transfers.download(source, op.source.nbytes).view(op.source.dtype)
        result = given if isinstance(op, AllReduce) else np.empty(op.target.size, op.target.dtype)
        if isinstance(op, AllReduce):
            self._in_step.allreduce(result, describe(op), op.reduction)
        elif isinstance(op, AllGather):
            self._in_step.allgather(given, result, describe(op))
        else:
            self._in_step.reduce_scatter(given, result, describe(op))
        self._gpu.transfers.upload(target, result)

    def _prepare(self, op: ReduceBucket, address: Address) -> _Bucket:
        flat = op.target.view(-1)
        lanes = [
            flat.narrow(0, cut.start, cut.stop - cut.start) for cut in cut_into_lanes(flat.size, self._lanes)
        ]
        staging = PinnedMemory(
            self._context, lanes[self._my_lane].nbytes if self._my_lane < self._lanes else 0
        )
        return _Bucket(describe(op), [(address(lane), lane) for lane in lanes], staging, Event(self._context))

    def _start_bucket(self, bucket: _Bucket) -> None:
        self._started.append(bucket)
        self._outward.follow(self._context.main)
        if self._nccl:
            with self._nccl.together():
                for owner, (at, lane) in enumerate(bucket.lanes):
                    self._nccl.reduce(at, lane, owner, self._outward)
        if bucket.staging.bytes.size:
            at, lane = bucket.lanes[self._my_lane]
            self._outward.copy(bucket.staging.address, at, lane.nbytes)
            bucket.on_host.record(self._outward)
            self._background.submit(partial(self._cross_nodes, bucket))

    def _cross_nodes(self, bucket: _Bucket) -> None:
        at, lane = bucket.lanes[self._my_lane]
        self._context.activate()
        bucket.on_host.synchronize()
        start = time.perf_counter()
        self._across.allreduce(bucket.staging.bytes.view(lane.dtype), bucket.name)
        self._inward.copy(at, bucket.staging.address, lane.nbytes)
        if self.transfers is not None:
            self.transfers.append((bucket.name, start, time.perf_counter()))

    def _await_buckets(self) -> None:
        self._background.join()
        self._outward.follow(self._inward)
        if self._nccl:
            for bucket in self._started:
                with self._nccl.together():
                    for owner, (at, lane) in enumerate(bucket.lanes):
                        self._nccl.broadcast(at, lane, owner, self._outward)
        self._started.clear()
        self._context.main.follow(self._outward)
