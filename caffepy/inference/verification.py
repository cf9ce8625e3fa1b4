"""Embeds the photos of a verification set, each rank its share, and scores the pairs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy import comm
from caffepy.comm.guard import Guard
from caffepy.data.samples import BadRecord, blocks
from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.inference.backbone import Backbone
from caffepy.inference.pairs import PairSet, Photo
from caffepy.inference.scores import BYTES_A_PAIR, Scores, distances, score
from caffepy.layer_types.parameters import shard_rows
from caffepy.net import Net
from caffepy.net.preprocessing import PhotoReader
from caffepy.program import Job

_PAIRS_A_TURN = 1 << 13


class Embedder:
    """With `mirror`, an embedding is the sum of a photo's and its mirror image's. The caller starts `net`."""

    def __init__(
        self,
        backbone: Backbone,
        job: Job,
        batch_size: int,
        *,
        mirror: bool = True,
        weights_from: Graph | None = None,
    ) -> None:
        (self._input, shape), *others = backbone.inputs.items()
        if others or len(shape) != 4 or shape[1] not in (1, 3):
            raise UserError(
                f"verification needs one input of grey or colour images, but blob '{backbone.blob}' is "
                f"computed from {backbone.inputs}; choose another blob, or give a deploy net with one input"
            )
        # Beside training, folded copies of the weights would take memory for the whole run.
        self.net = Net(backbone.build(job, batch_size, weights_from), folds=weights_from is None)
        self._blob = backbone.blob
        output = self.net.graph.blob(backbone.blob).shape
        if output[:1] != (batch_size,):
            raise UserError(
                f"blob '{backbone.blob}' has shape {output}, not a row for each photo; choose the embedding"
            )
        self._width = prod(output[1:])
        self._reader = PhotoReader(backbone.preprocessing, shape[1:])
        self._batch_size = batch_size
        self._mirror = mirror

    def check(self, pairs: PairSet) -> None:
        """Decodes this rank's photos, so that a damaged one is found now."""
        world = comm.world()
        own = pairs.photos[world.rank :: world.size]
        with ThreadPoolExecutor(world.threads()) as pool:
            for batch in blocks(len(own), self._batch_size):
                list(pool.map(self._input_of, own[batch]))

    def host_bytes(self, pairs: PairSet) -> int:
        """What `verify` takes on every rank, beside the set and the net."""
        return 4 * self._width * len(pairs.photos) + BYTES_A_PAIR * len(pairs.same)

    def verify(self, pairs: PairSet, guard: Guard | None = None) -> Scores | None:
        """Called by all ranks together. There are no scores if an embedding is not finite."""
        world = comm.world()
        world.activity.task = "verifying"
        guard = guard or Guard(world)
        embeddings = np.empty((len(pairs.photos), self._width), np.float32)
        with ThreadPoolExecutor(world.threads()) as pool:

            def embed(rows: slice) -> NDArray[Any]:
                return self._embed(list(pool.map(self._input_of, pairs.photos[rows])))

            _fill_together(embeddings, embed, self._batch_size, guard)
        if not np.isfinite([embeddings.min(), embeddings.max()]).all():
            return None
        distance = np.empty(len(pairs.same))
        _fill_together(distance, lambda rows: distances(embeddings, pairs.pairs[rows]), _PAIRS_A_TURN, guard)
        return guard.together(lambda: score(distance, pairs.same, pairs.folds))

    def _input_of(self, photo: Photo) -> NDArray[np.float32]:
        try:
            return self._reader.normalised(self._reader.pixels(photo.read()))
        except BadRecord as error:
            raise UserError(f"{photo.place}: {error}; replace it, or remove its pairs") from None

    def _embed(self, inputs: list[NDArray[np.float32]]) -> NDArray[Any]:
        batch = np.stack(inputs + inputs[:1] * (self._batch_size - len(inputs)))
        total = np.zeros((self._batch_size, self._width), np.float32)
        for view in [batch, batch[..., ::-1]] if self._mirror else [batch]:
            total += self.net.predict({self._input: view}, self._blob).reshape(total.shape)
        self.net.runtime.check_errors()
        return total[: len(inputs)]


def _fill_together(
    whole: NDArray[Any], compute: Callable[[slice], NDArray[Any]], step: int, guard: Guard
) -> None:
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
