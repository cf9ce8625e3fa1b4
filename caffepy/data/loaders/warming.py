"""Fills the node cache ahead of training."""

from contextlib import closing

from caffepy import logs
from caffepy.comm import World
from caffepy.data.feed import Feed, Share
from caffepy.data.loaders.sample_loader import SampleLoader
from caffepy.data.order.orders import Stored
from caffepy.data.progress import with_progress
from caffepy.errors import UserError

_BATCH_SIZE = 64


def warm(loader: SampleLoader, world: World) -> None:
    """Every node takes all the samples, and its ranks divide them."""
    assert loader.cache is not None
    loader.cache.patient = True
    length = len(loader.dataset)
    logs.info(f"Caching {length} samples of {loader.name}")
    share = Share(min(_BATCH_SIZE, length), world.local_rank, world.local_size, prefetch=2)
    batches = range(0, length, share.global_batch)
    with closing(Feed(loader, lambda: Stored(length), share)) as feed:
        for _ in with_progress(batches, len(batches), "batches") if world.rank == 0 else batches:
            feed.next()
            if loader.cache.is_full:
                break
    if loader.cache.failure:
        raise UserError(f"the cache could not be filled: {loader.cache.failure}.")
