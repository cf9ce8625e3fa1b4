"""What a rule finds, and how it is worded."""

from collections.abc import Sequence
from typing import NamedTuple

from caffepy.layer_types import Layer
from caffepy.net.loading import listed
from caffepy.schema import pb, where

_LAYERS_NAMED = 5


class Finding(NamedTuple):
    place: str  # the file and line, if known
    layer: str | None
    message: str  # what is wrong, then the remedy


def about_layer(layer: Layer, message: str) -> Finding:
    return Finding(where(layer.spec), layer.name, message)


def about_field(spec: pb.SolverParameter | pb.NetParameter, field: str, message: str) -> Finding:
    return Finding(where(spec, field), None, message)


def worded(alike: Sequence[Finding]) -> str:
    """One line for findings with the same message."""
    first, *others = alike
    parts = [first.place, "" if first.layer is None else f"layer '{first.layer}'", first.message]
    line = ": ".join(filter(None, parts)) + "." * (not first.message.endswith("?"))
    if others:
        line += f" The same goes for {listed([str(each.layer) for each in others], _LAYERS_NAMED)}."
    return line
