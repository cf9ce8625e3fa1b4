"""The ranks of a job: who they are, how they exchange values, and how they end together."""

from caffepy.comm.job import shared_fate, world
from caffepy.comm.ranks import World

__all__ = ["World", "shared_fate", "world"]
