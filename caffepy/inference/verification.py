"""Embeds the photos of a verification set, each rank its share, and scores the pairs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffepy import comm
from caffepy.comm.guard import Guard
from caffepy.data.samples import BadRecord
from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.inference.backbone import Backbone
from caffepy.inference.pairs import PairSet, Photo
from caffepy.inference.scores import Scores, score
from caffepy.layer_types.parameters import shard_rows
from caffepy.net import Net
from caffepy.net.preprocessing import PhotoReader
from caffepy.program import Job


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
        with ThreadPoolExecutor(comm.world().threads()) as pool:
            for _ in pool.map(lambda photo: self._input_of(photo).shape, _own_share(pairs.photos)):
                pass

    def verify(self, pairs: PairSet, guard: Guard | None = None) -> Scores | None:
        """Called by all ranks together. There are no scores if an embedding is not finite."""
        world, size = comm.world(), self._batch_size
        world.activity.task = "verifying"
        photos = _own_share(pairs.photos)
        embeddings = np.empty((len(photos), self._width), np.float32)
        guard = guard or Guard(world)

        def embed_from(start: int) -> None:
            if batch := list(pool.map(self._input_of, photos[start : start + size])):
                embeddings[start : start + size] = self._embed(batch)
                self.net.runtime.check_errors()

        with ThreadPoolExecutor(world.threads()) as pool:
            largest_share = -(-len(pairs.photos) // world.size)
            for start in range(0, largest_share, size):
                guard.together(partial(embed_from, start))
        embeddings = np.concatenate(world.allgather_object(embeddings))
        if not np.isfinite(embeddings).all():
            return None
        return score(embeddings[pairs.pairs[:, 0]], embeddings[pairs.pairs[:, 1]], pairs.same, pairs.folds)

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
        return total[: len(inputs)]


def _own_share(photos: list[Photo]) -> list[Photo]:
    world = comm.world()
    rows = shard_rows(len(photos), world.rank, world.size)
    return photos[rows.start : rows.stop]
