"""Finds the bad records of a source ahead of a pass that must not count their stand-ins."""

from contextlib import closing

import numpy as np

from caffepy import comm, logs
from caffepy.data.feed import Feed, Loader, Share
from caffepy.data.order.orders import Stored

_BATCH_SIZE = 32


def bad_samples(loader: Loader) -> set[int]:
    """Called by all ranks together, which divide the samples."""
    world, length, bad = comm.world(), len(loader), set[int]()
    logs.info(f"Reading {loader.name} once, to leave its bad records out of the test")
    share = Share(_BATCH_SIZE, world.rank, world.size, prefetch=1)
    with closing(Feed(loader, lambda: Stored(length), share)) as feed:
        for start in range(world.rank * _BATCH_SIZE, length, share.global_batch):
            wanted = np.arange(start, start + _BATCH_SIZE) % length
            bad.update(wanted[feed.next()["index"] != wanted].tolist())
    return bad.union(*world.allgather_object(bad))
