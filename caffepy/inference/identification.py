"""Finds each probe's nearest rows in a gallery, a tile at a time, and scores the search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from caffepy import comm, logs
from caffepy.comm.guard import Guard
from caffepy.data.outputs.embeddings import EmbeddingFile
from caffepy.data.samples import Array, Indices, blocks
from caffepy.errors import UserError
from caffepy.inference.scores import share_of, unit_rows

RANKS = (1, 5, 10)

_PROBES_A_TILE = 1024
_GALLERY_ROWS_A_TILE = 2048
_COSINE_STEPS = 10**6
_ROW_BITS = 40


class Matches(NamedTuple):
    probes: Indices
    rows: Indices  # [probes, top], in the gallery, the best first
    cosines: Array  # likewise


def search(gallery: EmbeddingFile, probes: EmbeddingFile, top: int) -> Iterator[Matches]:
    """Called by all ranks, which divide the probes. Each gets all the matches, in the probes' order."""
    world = comm.world()
    guard, tiles = Guard(world), list(blocks(probes.length, _PROBES_A_TILE))

    def match(own: list[slice]) -> list[Matches]:
        return [_match(gallery, probes, tile, top) for tile in own]

    for turn in blocks(len(tiles), world.size):
        found = guard.together(partial(match, tiles[turn][world.rank :: world.size]))
        for of_a_rank in world.allgather_object(found):
            yield from of_a_rank


def check_comparable(gallery: EmbeddingFile, probes: EmbeddingFile) -> None:
    if gallery.width != probes.width:
        raise UserError(
            f"{probes.path}: its embeddings have {probes.width} values, but those of {gallery.path} have "
            f"{gallery.width}; embed both with one net"
        )


def _match(gallery: EmbeddingFile, probes: EmbeddingFile, tile: slice, top: int) -> Matches:
    """A key is one integer, the negated cosine above the row. So the least is the best, and none tie."""
    wanted = unit_rows(probes.embeddings(tile)) * -_COSINE_STEPS
    best = np.empty((len(wanted), 0), np.int64)
    for rows in blocks(gallery.length, _GALLERY_ROWS_A_TILE):
        keys = np.rint(wanted @ unit_rows(gallery.embeddings(rows)).T).astype(np.int64)
        keys <<= _ROW_BITS
        keys += np.arange(rows.start, rows.stop)
        best = np.hstack([best, keys])
        if best.shape[1] > top:
            best.partition(top, axis=1)
            best = best[:, :top].copy()
    best.sort(axis=1)
    steps, matched_rows = np.divmod(best, 1 << _ROW_BITS)
    return Matches(np.arange(tile.start, tile.stop), matched_rows, -steps / _COSINE_STEPS)


@dataclass(frozen=True)
class SearchScores:
    mated: int  # Probes whose person is in the gallery.
    unmated: int
    rank: dict[str, float]
    tpir_at_fpir: dict[str, float]

    def __str__(self) -> str:
        parts = [f"rank-{k} = {share:.4f}" for k, share in self.rank.items()]
        parts += [f"TPIR = {share:.4f} at FPIR {rate}" for rate, share in self.tpir_at_fpir.items()]
        counts = f"{self.mated} probes with a mate, {self.unmated} without"
        return f"{counts}: {', '.join(parts)}" if parts else counts


class Tally:
    """Keeps what the scores need of each probe's matches. Both files have labels."""

    def __init__(self, gallery: EmbeddingFile, probes: EmbeddingFile) -> None:
        enrolled, self._person_of_row = gallery.people()
        numbers = {person: number for number, person in enumerate(enrolled)}
        sought, person_of_probe = probes.people()
        self._mate = np.array([numbers.get(person, -1) for person in sought])[person_of_probe]
        self._best_cosine = np.empty(probes.length)
        self._mate_rank = np.empty(probes.length)  # Infinite if no mate is among the matches.

    def add(self, matches: Matches) -> None:
        is_mate = self._person_of_row[matches.rows] == self._mate[matches.probes, None]
        self._mate_rank[matches.probes] = np.where(is_mate.any(axis=1), is_mate.argmax(axis=1) + 1, np.inf)
        self._best_cosine[matches.probes] = matches.cosines[:, 0]

    def scores(self, rates: Sequence[float]) -> SearchScores:
        has_mate = self._mate >= 0
        ranks, cosines = self._mate_rank[has_mate], self._best_cosine[has_mate]
        false_alarms = np.sort(self._best_cosine[~has_mate])[::-1]
        if not len(ranks):
            logs.warning(
                "No probe's person is in the gallery; give a person one folder name or label in both."
            )
            return SearchScores(0, len(false_alarms), {}, {})
        tpirs = {}
        for rate in rates if len(false_alarms) else ():
            allowed = share_of(len(false_alarms), rate)
            if not allowed:
                logs.warning(
                    f"{len(false_alarms)} probes without a mate cannot measure an FPIR of {rate:g}, so the "
                    "TPIR there is the one with no false match; give more such probes."
                )
            threshold = false_alarms[max(1, allowed) - 1]
            tpirs[f"{rate:g}"] = float(np.mean((ranks == 1) & (cosines > threshold)))
        shares = {str(k): float(np.mean(ranks <= k)) for k in RANKS}
        return SearchScores(len(ranks), len(false_alarms), shares, tpirs)
