"""Snapshots: what a run saves, and how it carries on from that."""

from caffepy.solver.snapshots.reader import Snapshot
from caffepy.solver.snapshots.snapshots import Snapshots, find_snapshot, resumed_seed, rounds_sample_rates

__all__ = ["Snapshot", "Snapshots", "find_snapshot", "resumed_seed", "rounds_sample_rates"]
