"""Collectives on tensors in host memory."""

import ctypes
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy.comm.background import Background
from caffepy.comm.collectives import Collectives, describe
from caffepy.comm.hierarchy import HostHierarchy
from caffepy.comm.mpi_world import MpiWorld
from caffepy.devices import Address
from caffepy.program import Tensor
from caffepy.program.ops import AllGather, AllReduce, AwaitBuckets, Op, ReduceBucket, ReduceScatter


class HostCollectives(Collectives):
    def __init__(self, world: MpiWorld, *, hierarchical: bool) -> None:
        self._in_step = world.control.duplicate()
        self._buckets = HostHierarchy(world) if hierarchical else world.control.duplicate()
        self._background = Background()
        self._activity = world.activity

    def bind(self, op: Op, address: Address) -> Callable[[], None]:
        def array(tensor: Tensor) -> NDArray[Any]:
            memory = (ctypes.c_char * tensor.nbytes).from_address(address(tensor))
            return np.frombuffer(memoryview(memory), tensor.dtype)

        name = describe(op)
        match op:
            case AllReduce():
                return partial(self._allreduce, array(op.source), array(op.target), op, name)
            case AllGather():
                return partial(self._in_step.allgather, array(op.source), array(op.target), name)
            case ReduceScatter():
                return partial(self._in_step.reduce_scatter, array(op.source), array(op.target), name)
            case ReduceBucket():
                return partial(self._background.submit, partial(self._reduce_bucket, array(op.target), name))
            case AwaitBuckets():
                return self._await_buckets
        raise TypeError(f"{op.name} is not a collective")

    def _allreduce(self, source: NDArray[Any], target: NDArray[Any], op: AllReduce, name: str) -> None:
        target[:] = source
        self._in_step.allreduce(target, name, op.reduction)

    def _await_buckets(self) -> None:
        self._activity.awaits_buckets = True
        self._background.join()
        self._activity.awaits_buckets = False

    def _reduce_bucket(self, bucket: NDArray[Any], name: str) -> None:
        start = time.perf_counter()
        self._buckets.allreduce(bucket, name)
        if self.transfers is not None:
            self.transfers.append((name, start, time.perf_counter()))
