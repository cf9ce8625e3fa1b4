"""Stands in for `cupy.cuda.nccl`. Ranks are processes, which pass their parts as files in one folder."""

import atexit
import contextlib
import json
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from tests.support.cuda.calls import typed

_PATIENCE_SECONDS = 120


class Nccl:
    NCCL_UINT8, NCCL_INT32, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = 1, 2, 4, 7, 8
    NCCL_SUM, NCCL_MAX, NCCL_MIN = 0, 2, 3

    class NcclError(RuntimeError):
        pass

    def __init__(self, runtime):
        self.NcclCommunicator = lambda *arguments: _Collectable(NcclCommunicator(runtime, *arguments))
        self._depth = 0

    def get_version(self):
        return 0

    def get_unique_id(self):
        return os.fsencode(tempfile.mkdtemp(prefix="nccl-stand-in-"))

    def groupStart(self):
        self._depth += 1

    def groupEnd(self):
        self._depth -= 1
        assert self._depth >= 0


_DTYPES = {
    Nccl.NCCL_UINT8: np.uint8,
    Nccl.NCCL_INT32: np.int32,
    Nccl.NCCL_INT64: np.int64,
    Nccl.NCCL_FLOAT32: np.float32,
    Nccl.NCCL_FLOAT64: np.float64,
}
_REDUCTIONS = {Nccl.NCCL_SUM: np.sum, Nccl.NCCL_MAX: np.max, Nccl.NCCL_MIN: np.min}


class _Collectable:
    """CuPy destroys a communicator that is collected, which hangs unless all ranks of the node do so."""

    def __init__(self, communicator):
        self._communicator = communicator

    def __getattr__(self, name):
        return getattr(self._communicator, name)

    def __del__(self, write=os.write, end=os._exit):
        write(2, b"an NCCL communicator was left to the garbage collector\n")
        end(1)


class NcclCommunicator:
    @typed
    def __init__(self, runtime, ndev: int, commId: bytes, rank: int):
        self._runtime, self._size, self._rank = runtime, ndev, rank
        self._folder = Path(os.fsdecode(commId))
        self._thread = threading.current_thread()
        self._queued = []
        bus_id = runtime.deviceGetPCIBusId(runtime._gpu())
        peers = self._exchange("start", ["start"], np.frombuffer(bus_id.encode(), np.uint8))
        assert len({bytes(peer) for peer in peers}) == ndev, "NCCL refuses two ranks on one GPU"
        threading.Thread(target=self._answer_peers, daemon=True).start()
        atexit.register(self._close)

    @typed
    def allReduce(self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, stream: int):
        call = ["allReduce", count, datatype, op]
        self._enqueue(
            stream, call, datatype, (sendbuf, count), (recvbuf, count), lambda x: _REDUCTIONS[op](x, 0)
        )

    @typed
    def reduce(self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, root: int, stream: int):
        target = (recvbuf, count) if root == self._rank else None
        call = ["reduce", count, datatype, op, root]
        self._enqueue(stream, call, datatype, (sendbuf, count), target, lambda x: _REDUCTIONS[op](x, 0))

    @typed
    def broadcast(self, sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, stream: int):
        call = ["broadcast", count, datatype, root]
        self._enqueue(stream, call, datatype, (sendbuff, count), (recvbuff, count), lambda x: x[root])

    @typed
    def allGather(self, sendbuf: int, recvbuf: int, count: int, datatype: int, stream: int):
        call = ["allGather", count, datatype]
        self._enqueue(stream, call, datatype, (sendbuf, count), (recvbuf, count * self._size), np.ravel)

    @typed
    def reduceScatter(self, sendbuf: int, recvbuf: int, recvcount: int, datatype: int, op: int, stream: int):
        def mine(parts):
            return _REDUCTIONS[op](parts, 0).reshape(self._size, -1)[self._rank]

        call = ["reduceScatter", recvcount, datatype, op]
        self._enqueue(stream, call, datatype, (sendbuf, recvcount * self._size), (recvbuf, recvcount), mine)

    def _enqueue(self, stream, call, datatype, source, target, combine):
        assert threading.current_thread() is self._thread, (
            "a second thread could change the order of launches"
        )
        self._runtime.forbid_capture("a collective")
        if not source[1]:
            return
        source, target = (
            x and self._runtime.memory.array(x[0], _DTYPES[datatype], x[1:]) for x in (source, target)
        )
        number = len(self._queued)

        def run():
            parts = self._exchange(number, call, source)
            if target is not None:
                with np.errstate(all="ignore"):
                    target[:] = combine(np.stack(parts))

        self._runtime.counts[call[0]] += 1
        self._queued.append(self._runtime.enqueue(stream, run))

    def _letter(self, number, sender, receiver):
        return self._folder / f"{number}-{sender}-{receiver}"

    def _exchange(self, number, call, values):
        header = json.dumps(call).encode()
        for peer in range(self._size):
            draft = self._folder / f"draft-{number}-{self._rank}"
            draft.write_bytes(header + b"\n" + values.tobytes())
            draft.rename(self._letter(number, self._rank, peer))
        parts, deadline = [], time.monotonic() + _PATIENCE_SECONDS
        for peer in range(self._size):
            letter = self._letter(number, peer, self._rank)
            while not letter.exists():
                assert time.monotonic() < deadline, f"rank {peer} never joined {call}"
                time.sleep(0.001)
            theirs, _, payload = letter.read_bytes().partition(b"\n")
            letter.unlink()
            assert theirs == header, f"rank {peer} called {theirs}, and rank {self._rank} {header}"
            parts.append(np.frombuffer(payload, values.dtype))
        return parts

    def _answer_peers(self):
        """A GPU works through its queue unasked. Here it does so once another rank waits for it."""
        while True:
            time.sleep(0.003)
            with contextlib.suppress(FileNotFoundError):
                for name in os.listdir(self._folder):
                    number, _, receiver = name.split("-")
                    if number.isdecimal() and int(receiver) == self._rank and int(number) < len(self._queued):
                        self._runtime.finish(self._queued[int(number)])

    def _close(self):
        with contextlib.suppress(OSError):
            self._folder.rmdir()
