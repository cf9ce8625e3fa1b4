"""Batches for a loss that compares samples: groups of one identity each, and then negatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffepy.data.order.hashing import hashed, permuted
from caffepy.data.order.orders import Balanced, Shuffled
from caffepy.data.samples import Array, Indices


class Layout(NamedTuple):
    """Of a global batch."""

    groups: int
    group_size: int
    negatives: int


class Pool(NamedTuple):
    """The samples of one list whose identities can fill a group."""

    indices: Indices
    labels: Indices
    identities: int

    @staticmethod
    def of(labels: Array, first_index: int, group_size: int) -> "Pool":
        identities, sizes = np.unique(labels, return_counts=True)
        identities = identities[(sizes >= group_size) & (identities >= 0)]
        chosen = np.flatnonzero(np.isin(labels, identities))
        return Pool(first_index + chosen, labels[chosen].astype(np.int64), len(identities))


class Triplets:
    """A batch's groups all come from one pool. The pools take turns, in an order that is drawn anew."""

    def __init__(
        self, length: int, pools: Sequence[Pool], negatives: range, layout: Layout, seed: int
    ) -> None:
        """Overwrites the pools' labels, as `Balanced` does."""
        self.length = length
        self._grouped_rows = layout.groups * layout.group_size
        seeds = hashed(seed, "pools", np.arange(len(pools))).tolist()
        self._pools = [
            (pool.indices, Balanced(pool.labels, pool_seed, self._grouped_rows, layout.group_size))
            for pool, pool_seed in zip(pools, seeds, strict=True)
        ]
        self._negatives, self._negative_rows, self._seed = negatives, layout.negatives, seed

    def at(self, positions: Indices) -> Indices:
        indices = np.empty_like(positions)
        steps, rows = np.divmod(positions, self._grouped_rows + self._negative_rows)
        is_grouped = rows < self._grouped_rows
        rounds, turns = np.divmod(steps, len(self._pools))
        chosen = permuted(turns, len(self._pools), hashed(self._seed, "turns", rounds))
        for number, (members, order) in enumerate(self._pools):
            inside = is_grouped & (chosen == number)
            indices[inside] = members[order.at((rounds * self._grouped_rows + rows)[inside])]
        if self._negative_rows:
            places = (steps * self._negative_rows + rows - self._grouped_rows)[~is_grouped]
            indices[~is_grouped] = self._negatives.start + Shuffled(len(self._negatives), self._seed).at(
                places
            )
        return indices
