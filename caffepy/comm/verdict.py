"""Judging from the ranks' heartbeats whether a job must end, and saying why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# How long a failure waits to learn whether all ranks share it, in which case they can leave in good order.
FAILURE_GRACE = 2.0
# A rank that has left has done its part of every exchange that will ever finish.
DEPARTURE_GRACE = 10.0
_LISTED_RANKS = 8


@dataclass(frozen=True)
class Outcome:
    status: int = 0
    message: str = ""


@dataclass(frozen=True)
class Heartbeat:
    doing: str = "starting"
    waiting_in: str = ""
    waited: float = 0.0
    outcome: Outcome | None = None


def failure(beats: Mapping[int, Heartbeat], hosts: Sequence[str]) -> Outcome:
    """The first failure among the ranks, with the name of those that met it unless all did."""
    failed = {rank: beat.outcome for rank, beat in beats.items() if beat.outcome and beat.outcome.status}
    if not failed:
        return Outcome()
    first = failed[min(failed, key=lambda rank: (not failed[rank].message, rank))]
    sharing = [rank for rank in failed if failed[rank] == first]
    if len(sharing) == len(hosts) or not first.message:
        return first
    return Outcome(first.status, f"{_name(sharing, hosts)}, {beats[min(sharing)].doing}: {first.message}")


def silence(
    beats: Mapping[int, Heartbeat], silent: Sequence[int], seconds: float, hosts: Sequence[str]
) -> Outcome:
    last = beats[min(silent)]
    return Outcome(
        1,
        f"No heartbeat from {_name(silent, hosts)} for {seconds:.3g} s, last heard {last.doing}"
        f"{f', in {last.waiting_in}' if last.waiting_in else ''}.{_waiters(beats, silent, hosts)} "
        "The process is dead or stopped, or its network is down. Restart with --snapshot auto.",
    )


def stall(beats: Mapping[int, Heartbeat], limit: float, hosts: Sequence[str]) -> Outcome | None:
    """Ranks that are alive but keep the others waiting."""
    longest = max(beat.waited for beat in beats.values())
    if (left := [rank for rank, beat in beats.items() if beat.outcome]) and longest > DEPARTURE_GRACE:
        return Outcome(1, f"The program ended early on {_name(left, hosts)}.{_waiters(beats, left, hosts)}")
    if longest <= limit:
        return None
    # A late rank's neighbours may all be waiting too, but not for as long.
    late = [rank for rank, beat in beats.items() if beat.waited < longest / 2]
    if not late:
        return Outcome(
            1,
            f"All ranks have waited {longest:.3g} s for each other.{_waiters(beats, [], hosts)} "
            "Check that they run the same code, and the network between them.",
        )
    return Outcome(
        1,
        f"No progress on {_name(late, hosts)} for {longest:.3g} s, {beats[min(late)].doing}."
        f"{_waiters(beats, late, hosts)} Look for a stuck data source or Python layer there, "
        "or raise comm_timeout if this is expected.",
    )


def _waiters(beats: Mapping[int, Heartbeat], excluded: Sequence[int], hosts: Sequence[str]) -> str:
    by_place: dict[str, list[int]] = {}
    for rank, beat in sorted(beats.items()):
        if beat.waiting_in and rank not in excluded:
            by_place.setdefault(f"{beat.waiting_in}, {beat.doing}", []).append(rank)
    return "".join(f" Waiting in {place}: {_name(ranks, hosts)}." for place, ranks in by_place.items())


def _name(ranks: Sequence[int], hosts: Sequence[str]) -> str:
    listed = sorted(ranks)[:_LISTED_RANKS]
    more = f" and {len(ranks) - len(listed)} more" if len(ranks) > len(listed) else ""
    where = ", ".join(dict.fromkeys(hosts[rank] for rank in listed))
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, listed))}{more} (on {where})"
