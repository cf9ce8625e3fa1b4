"""The mean image of a dataset."""

from contextlib import closing

import numpy as np

from caffepy.data.feed import Feed, Share
from caffepy.data.images import Decoding
from caffepy.data.loaders.sample_loader import SampleLoader
from caffepy.data.order.orders import Stored
from caffepy.data.progress import with_progress
from caffepy.data.samples import Array
from caffepy.data.sources.dataset import Dataset


def mean_image(dataset: Dataset, decoding: Decoding, threads: int) -> Array:
    """As float32 (channels, height, width)."""
    loader, length = SampleLoader(dataset, decoding), len(dataset)
    batch_size = min(length, max(1, (4 << 20) // loader.form.image.nbytes))
    total = np.zeros(loader.form.image.shape)
    with closing(Feed(loader, lambda: Stored(length), Share(batch_size, threads=threads))) as feed:
        for start in with_progress(range(length), length):
            if start % batch_size == 0:
                total += feed.next()["image"][: length - start].sum(axis=0, dtype=np.float64)
    return (total / length).astype(np.float32).transpose(2, 0, 1)
