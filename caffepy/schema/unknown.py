"""Reports all the unknown layer types and fields of a file in one message."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

from caffepy.errors import UserError
from caffepy.schema import hints
from caffepy.schema.forks import refused_type

MOST_LISTED = 20

# Layer types are registered in a package above this one, which adds its list here when it is imported.
type_lists: list[Callable[[], Collection[str]]] = []


class Unknown(NamedTuple):
    place: str
    layer: Any  # the message that it is in, if any
    kind: Hashable  # is the same for those with one explanation
    explain: Callable[[], str]


def unknown_types(layers: Iterable[tuple[str, Any]]) -> list[Unknown]:
    """Each of the layers comes with its place. Until the types are registered, only a fork's is unknown."""
    known = {name for names in type_lists for name in names()}
    return [
        Unknown(place, layer, layer.type, partial(hints.unknown_type, layer.type, known))
        for place, layer in layers
        if layer.type not in known and (known or refused_type(layer.type))
    ]


def refusal(unknowns: list[Unknown]) -> UserError:
    """A line for the first of each kind."""
    counts = Counter(each.kind for each in unknowns)
    firsts = {each.kind: each for each in reversed(unknowns)}
    lines = []
    for kind, count in list(counts.items())[:MOST_LISTED]:
        place, layer, _, explain = firsts[kind]
        repeats = f" It occurs {count:,} times." if count > 1 else ""
        lines.append(placed(place, layer, explain() + repeats))
    if len(counts) > MOST_LISTED:
        lines.append(f"Only the first {MOST_LISTED} unknown names are listed.")
    return UserError("\n".join(lines))


def placed(place: str, layer: Any, problem: str) -> str:
    named = f"layer {layer.name[:100]!r}" if layer is not None and layer.name else ""
    return ": ".join(filter(None, (place, named, problem)))
