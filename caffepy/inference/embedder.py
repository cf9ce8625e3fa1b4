"""Turns photos into embeddings, a batch at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from caffepy import comm
from caffepy.comm.guard import Guard
from caffepy.data.alignment import aligned
from caffepy.data.progress import with_progress
from caffepy.data.samples import Array, BadRecord
from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.inference.backbone import Backbone
from caffepy.net import Net
from caffepy.net.preprocessing import PhotoReader
from caffepy.program import Job

Floats = NDArray[np.float32]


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
                f"embedding photos needs one input of grey or colour images, but blob '{backbone.blob}' is "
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
        self.width = prod(output[1:])
        self.batch_size = batch_size
        self._reader = PhotoReader(backbone.preprocessing, shape[1:])
        self._mirror = mirror

    def input_of(self, content: bytes | Array, landmarks: Array | None = None) -> Floats:
        channels = self._reader.shape[0]
        if not isinstance(content, bytes) and content.shape[2] != channels:
            raise BadRecord(f"it has {content.shape[2]} channel(s), but the net takes {channels}")
        if landmarks is not None:
            content = aligned(content, landmarks, self._reader.decoding)
        return self._reader.normalised(self._reader.pixels(content))

    def embed(self, inputs: list[Floats]) -> Floats:
        batch = np.stack(inputs + inputs[:1] * (self.batch_size - len(inputs)))
        total = np.zeros((self.batch_size, self.width), np.float32)
        for view in [batch, batch[..., ::-1]] if self._mirror else [batch]:
            total += self.net.predict({self._input: view}, self._blob).reshape(total.shape)
        self.net.runtime.check_errors()
        return total[: len(inputs)]

    def in_turns(
        self, count: int, input_at: Callable[[int], Floats], place: Callable[[int], str]
    ) -> Iterator[tuple[range, Floats]]:
        """Called by all ranks. Gives this rank's photos and their embeddings; in the last turn maybe none.

        A batch holds the same photos on any number of ranks."""
        world = comm.world()
        guard = Guard(world)

        def checked_input(index: int) -> Floats:
            try:
                return input_at(index)
            except BadRecord as problem:
                raise UserError(f"{place(index)}: {problem}; repair it, or leave it out") from None

        def embed(indices: range) -> Floats:
            if not indices:
                return np.empty((0, self.width), np.float32)
            rows = self.embed(list(pool.map(checked_input, indices)))
            if not (is_finite := np.isfinite(rows).all(axis=1)).all():
                raise UserError(
                    f"{place(indices[is_finite.argmin()])}: blob '{self._blob}' holds NaN or infinite "
                    "values; check the weights and the preprocessing"
                )
            return rows

        turns = range(0, count, self.batch_size * world.size)
        with ThreadPoolExecutor(world.threads()) as pool:
            for turn in with_progress(turns, len(turns), "batches") if world.rank == 0 else turns:
                start = turn + world.rank * self.batch_size
                indices = range(start, min(start + self.batch_size, count))
                yield indices, guard.together(partial(embed, indices))
