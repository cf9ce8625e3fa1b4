"""Verification of templates, each of which pools several photos of one person."""

from collections.abc import Sequence

import numpy as np

from caffepy import comm
from caffepy.comm.guard import Guard
from caffepy.data.samples import Array
from caffepy.inference.embedder import Embedder, Floats
from caffepy.inference.ijb import TemplateSet
from caffepy.inference.pairs import DEFAULT_FOLDS
from caffepy.inference.scores import Scores, score
from caffepy.inference.verification import distances_together

TEMPLATE_RATES = (0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6)


def verify_templates(
    embedder: Embedder, templates: TemplateSet, guard: Guard, rates: Sequence[float]
) -> Scores:
    """Called by all ranks together."""
    comm.world().activity.task = "verifying"
    distance = distances_together(_pooled(embedder, templates), templates.pairs, guard)
    return guard.together(lambda: score(distance, templates.same, DEFAULT_FOLDS, rates))


def _pooled(embedder: Embedder, templates: TemplateSet) -> Array:
    """No photo's embedding is kept. Every rank adds them in the list's order, so the sums are the same."""
    photos = templates.photos

    def input_at(index: int) -> Floats:
        return embedder.input_of(photos[index].read(), templates.landmarks[index])

    sums = np.zeros((templates.template_of_photo.max() + 1, embedder.width))
    for own in embedder.in_turns(len(photos), input_at, lambda index: photos[index].place):
        for indices, rows in comm.world().allgather_object(own):
            batch = slice(indices.start, indices.stop)
            np.add.at(sums, templates.template_of_photo[batch], templates.weights[batch, None] * rows)
    return sums
