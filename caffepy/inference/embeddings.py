"""Stores an embedding for every photo of a source."""

import numpy as np

from caffepy import comm, logs
from caffepy.comm.guard import Guard
from caffepy.data.landmarks import Landmarks
from caffepy.data.outputs.embeddings import embedding_writer
from caffepy.data.samples import BadRecord
from caffepy.data.sources.changes import checked_after
from caffepy.data.sources.photos import Photos
from caffepy.errors import UserError
from caffepy.inference.embedder import Embedder, Floats


def store_embeddings(embedder: Embedder, photos: Photos, landmarks: Landmarks | None, path: str) -> None:
    """Called by all ranks together."""
    world, dataset = comm.world(), photos.dataset
    Guard(world).together(lambda: _check_present(photos, landmarks))

    def input_at(index: int) -> Floats:
        points = landmarks.of(photos.name(index)) if landmarks else None
        return embedder.input_of(dataset.read(index).content, points)

    with (
        embedding_writer(path, photos, embedder.width, world) as write,
        checked_after(shard.check_unchanged for shard in dataset.shards),
    ):
        for indices, rows in embedder.in_turns(len(dataset), input_at, dataset.place):
            write(np.array(indices, np.int64), rows)
    logs.info(f"Wrote {len(dataset):,} embeddings of {embedder.width} values to {path}")


def _check_present(photos: Photos, landmarks: Landmarks | None) -> None:
    """A missing photo or line is found now, not hours into the work."""
    world, dataset = comm.world(), photos.dataset
    for index in range(world.rank, len(dataset), world.size):
        try:
            if dataset.stamp(index) == -1:
                dataset.read(index)  # It says why.
            if landmarks:
                landmarks.of(photos.name(index))
        except BadRecord as problem:
            raise UserError(f"{dataset.place(index)}: {problem}; add it, or leave the photo out") from None
