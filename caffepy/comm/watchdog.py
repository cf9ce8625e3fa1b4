"""The thread that exchanges heartbeats, and ends the job when a rank fails, stalls or falls silent.

Every rank reports to rank 0, which judges. Rank 0 reports to every rank, so that they can end without it.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import NoReturn

from mpi4py import MPI

from caffepy import logs
from caffepy.comm import verdict
from caffepy.comm.activity import Activity
from caffepy.comm.verdict import Heartbeat, Outcome

_TICK = 0.05
_DEFAULT_TIMEOUT = 600.0


class Watchdog:
    def __init__(self, communicator: MPI.Intracomm, hosts: Sequence[str], activity: Activity) -> None:
        # Unset, a rank may keep the others waiting as long as it likes, but not be silent.
        self.timeout: float | None = None
        self._communicator = communicator
        self._hosts = hosts
        self._activity = activity
        self._rank = communicator.rank
        self._peers = range(1, communicator.size) if self._rank == 0 else range(1)
        self._beats = {rank: Heartbeat() for rank in (self._rank, *self._peers)}
        self._sending: dict[int, MPI.Request] = {}
        self._now = 0.0
        self._heard = dict.fromkeys(self._peers, 0.0)
        self._told = 0.0
        self._wait: tuple[int, float] | None = None
        self._failed_at = math.inf
        self._outcome: Outcome | None = None
        self._status: int | None = None
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def conclude(self, outcome: Outcome) -> int:
        """Reports how this rank ended, and gives the job's status once all have."""
        self._outcome = self._outcome or outcome
        self._thread.join()
        return 1 if self._status is None else self._status

    def _abort(self, status: int) -> NoReturn:
        sys.stdout.flush()
        # The launcher drops output that it has not yet forwarded.
        time.sleep(0.1)
        # The reason has been given. MPI_Abort would add a line of its own, and may wait on a dead link.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        threading.Timer(1.0, os._exit, [status]).start()
        MPI.COMM_WORLD.Abort(status)

    def _watch(self) -> None:
        while self._status is None:
            start = time.monotonic()
            time.sleep(_TICK if self._outcome is None else _TICK / 10)
            # Time that the whole job spends suspended must not count against anybody.
            self._now += min(time.monotonic() - start, 10 * _TICK)
            try:
                self._tell()
                self._listen()
            except MPI.Exception:
                # A broken connection is reported as the silence that follows it.
                pass
            if self._status is None and (fault := self._fault()):
                if fault.message:
                    logs.error(fault.message)
                self._abort(fault.status)
            if self._rank == 0 and all(beat.outcome for beat in self._beats.values()):
                self._dismiss()

    def _tell(self) -> None:
        wait = self._activity.oldest_wait()
        if wait is None:
            self._wait = None
        elif self._wait is None or self._wait[0] != wait[0]:
            self._wait = (wait[0], self._now)
        beat = Heartbeat(
            doing=str(self._activity),
            waiting_in=wait[1] if wait else "",
            waited=self._now - self._wait[1] if self._wait else 0.0,
            outcome=self._outcome,
        )
        is_news = beat.outcome != self._beats[self._rank].outcome
        self._beats[self._rank] = beat
        if is_news or self._now - self._told >= min(self._limit() / 20, 1.0):
            self._told = self._now
            for peer in self._peers:
                if peer not in self._sending or self._sending[peer].Test():
                    self._sending[peer] = self._communicator.isend(beat, peer)

    def _listen(self) -> None:
        source = MPI.Status()
        # The first probe may only move messages off the wire.
        self._communicator.Iprobe()
        while message := self._communicator.improbe(status=source):
            news = message.recv()
            if isinstance(news, int):
                self._status = news
                self._communicator.send(None, 0)
                return
            self._beats[source.source] = news
            self._heard[source.source] = self._now

    def _limit(self) -> float:
        """Short of the timeout, so that the job is over by then. Rank 0 speaks first, then rank 1."""
        return (self.timeout or _DEFAULT_TIMEOUT) * (0.6, 0.65, 0.75)[min(self._rank, 2)]

    def _fault(self) -> Outcome | None:
        quiet = {peer: self._now - heard for peer, heard in self._heard.items()}
        if max(quiet.values()) > self._limit():
            silent = [peer for peer, seconds in quiet.items() if seconds > self._limit() / 2]
            return verdict.silence(self._beats, silent, max(quiet.values()), self._hosts)
        if self._rank > 0 or all(beat.outcome for beat in self._beats.values()):
            return None
        if (failure := verdict.failure(self._beats, self._hosts)).status:
            self._failed_at = min(self._failed_at, self._now)
            return failure if self._now - self._failed_at > verdict.FAILURE_GRACE else None
        # Later than the limit on silence, which has the better explanation.
        return verdict.stall(self._beats, 0.85 * (self.timeout or math.inf), self._hosts)

    def _dismiss(self) -> None:
        outcome = verdict.failure(self._beats, self._hosts)
        if outcome.message:
            logs.error(outcome.message)
        for peer in self._peers:
            self._communicator.send(outcome.status, peer)
        # Heartbeats still on their way are drained, or the library would complain of them as it closes.
        for peer in self._peers:
            while self._communicator.recv(source=peer) is not None:
                pass
        self._status = outcome.status
