"""Embeds the photos of a verification set, each rank its share, and scores the pairs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from caffepy import comm
from caffepy.comm.guard import Guard
from caffepy.data.samples import Array, BadRecord, blocks
from caffepy.errors import UserError
from caffepy.inference.embedder import Embedder, Floats
from caffepy.inference.pairs import PairSet, Photo
from caffepy.inference.scores import BYTES_A_PAIR, FALSE_ACCEPT_RATES, Scores, distances, score
from caffepy.layer_types.parameters import shard_rows

_PAIRS_A_TURN = 1 << 13


def check_photos(embedder: Embedder, pairs: PairSet) -> None:
    """Decodes this rank's photos, so that a damaged one is found now."""
    world = comm.world()
    own = pairs.photos[world.rank :: world.size]
    with ThreadPoolExecutor(world.threads()) as pool:
        for batch in blocks(len(own), embedder.batch_size):
            list(pool.map(partial(_input_of, embedder), own[batch]))


def host_bytes(embedder: Embedder, pairs: PairSet) -> int:
    """What `verify` takes on every rank, beside the set and the net."""
    return 4 * embedder.width * len(pairs.photos) + BYTES_A_PAIR * len(pairs.same)


def verify(
    embedder: Embedder, pairs: PairSet, guard: Guard, rates: Sequence[float] = FALSE_ACCEPT_RATES
) -> Scores | None:
    """Called by all ranks together. There are no scores if an embedding is not finite."""
    world = comm.world()
    world.activity.task = "verifying"
    embeddings = np.empty((len(pairs.photos), embedder.width), np.float32)
    with ThreadPoolExecutor(world.threads()) as pool:

        def embed(rows: slice) -> Floats:
            return embedder.embed(list(pool.map(partial(_input_of, embedder), pairs.photos[rows])))

        _fill_together(embeddings, embed, embedder.batch_size, guard)
    if not np.isfinite([embeddings.min(), embeddings.max()]).all():
        return None
    distance = distances_together(embeddings, pairs.pairs, guard)
    return guard.together(lambda: score(distance, pairs.same, pairs.folds, rates))


def distances_together(embeddings: Array, pairs: Array, guard: Guard) -> Array:
    distance = np.empty(len(pairs))
    _fill_together(distance, lambda rows: distances(embeddings, pairs[rows]), _PAIRS_A_TURN, guard)
    return distance


def _input_of(embedder: Embedder, photo: Photo) -> Floats:
    try:
        return embedder.input_of(photo.read())
    except BadRecord as error:
        raise UserError(f"{photo.place}: {error}; replace it, or remove its pairs") from None


def _fill_together(whole: Array, compute: Callable[[slice], Array], step: int, guard: Guard) -> None:
    """Each rank computes its share of the rows, `step` in a turn, and gets the others' in place."""
    world = comm.world()
    shares = [shard_rows(len(whole), rank, world.size) for rank in range(world.size)]

    def fill(rows: range) -> None:
        if rows:
            whole[rows.start : rows.stop] = compute(slice(rows.start, rows.stop))

    for turn in blocks(max(map(len, shares)), step):
        guard.together(partial(fill, shares[world.rank][turn]))
    for rank, rows in enumerate(shares):
        world.broadcast(whole[rows.start : rows.stop], rank)
