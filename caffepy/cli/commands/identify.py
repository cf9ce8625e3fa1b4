"""Find each probe's best matches in a gallery.

Both files come from `caffepy embed`. If both have labels, rank-k and the true positive identification rate
(TPIR) follow the matches. Under mpirun the ranks divide the probes.

Example:
  caffepy identify --gallery staff.h5 --probes door.h5 --top 3
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING

from caffepy.cli.flags import positive_int, rates

if TYPE_CHECKING:
    from caffepy.data.outputs.embeddings import EmbeddingFile
    from caffepy.inference.identification import Matches

_MOST_MATCHES = 1000

_Named = tuple[str, list[tuple[str, float]]]  # A probe, and its matches with their cosines.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gallery", required=True, metavar="G.h5", help="the known photos")
    parser.add_argument("--probes", required=True, metavar="P.h5", help="the photos to identify")
    parser.add_argument("--top", type=positive_int, default=1, metavar="K", help="matches for each probe (1)")
    parser.add_argument(
        "--fpir", type=rates, default=(0.1, 0.01), metavar="A,B", help="false positive rates (0.1,0.01)"
    )
    parser.add_argument("--json", action="store_true", help="print the matches and scores as JSON")


def run(args: argparse.Namespace) -> None:
    if args.top > _MOST_MATCHES:
        args.usage_error(f"--top is at most {_MOST_MATCHES}")

    from caffepy import comm
    from caffepy.data.outputs.embeddings import EmbeddingFile
    from caffepy.inference.identification import RANKS, Tally, check_comparable, search

    is_first_rank = comm.world().rank == 0
    with closing(EmbeddingFile(args.gallery)) as gallery, closing(EmbeddingFile(args.probes)) as probes:
        check_comparable(gallery, probes)
        tally = (
            Tally(gallery, probes) if is_first_rank and gallery.is_labelled and probes.is_labelled else None
        )
        print_matches = _print_json if args.json else _print_text
        for matches in search(gallery, probes, max(args.top, *RANKS)):
            if tally:
                tally.add(matches)
            if is_first_rank:
                print_matches(enumerate(_named(matches, gallery, probes, args.top), matches.probes[0]))
    scores = tally.scores(args.fpir) if tally else None
    if args.json and is_first_rank:
        fields = asdict(scores) if scores else {}
        print(
            "\n]", *(f'"{name}": {json.dumps(value)}' for name, value in fields.items()), sep=", ", end="}\n"
        )
    elif scores:
        print(scores)


def _named(
    matches: "Matches", gallery: "EmbeddingFile", probes: "EmbeddingFile", top: int
) -> Iterator[_Named]:
    names, cosines = gallery.names(matches.rows[:, :top]), matches.cosines[:, :top].tolist()
    for probe, its_names, its_cosines in zip(probes.names(matches.probes), names, cosines, strict=True):
        yield probe, list(zip(its_names, its_cosines, strict=True))


def _print_text(results: Iterable[tuple[int, _Named]]) -> None:
    for _, (probe, matches) in results:
        print(f"{probe}:", ", ".join(f"{name} ({cosine:.4f})" for name, cosine in matches))


def _print_json(results: Iterable[tuple[int, _Named]]) -> None:
    """One object, printed as it grows, since there may be millions of probes."""
    for number, (probe, matches) in results:
        entry = {"probe": probe, "matches": [{"name": name, "cosine": cosine} for name, cosine in matches]}
        print("," if number else '{"probes": [', json.dumps(entry), sep="\n", end="")
