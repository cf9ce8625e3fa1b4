"""Prototxts for people to read: a layer takes one line if it fits, and otherwise a few."""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_format

from caffepy.proto import caffe_pb2 as pb

LINE_WIDTH = 110


def to_wrapped_text(net: pb.NetParameter) -> str:
    return "\n".join([_text(name=net.name), "", *layer_lines(net.layer)]) + "\n"


def layer_lines(layers: Iterable[pb.LayerParameter]) -> list[str]:
    """The layers' parameters may hold numbers and enums, but no text."""
    lines = []
    for layer in layers:
        head = [f"layer {{ {_text(name=layer.name)}", _text(type=layer.type)]
        head += [_text(bottom=[blob]) for blob in layer.bottom]
        head += [_text(top=[blob]) for blob in layer.top]
        others = [
            (field.name, value) for field, value in layer.ListFields() if field.type != field.TYPE_STRING
        ]
        lines += wrapped(head, [_one_line(pb.LayerParameter(**{name: value})) for name, value in others])
    return lines


def _text(**fields: Any) -> str:
    return text_format.MessageToString(pb.LayerParameter(**fields), as_one_line=True, as_utf8=True)


def _one_line(layer: pb.LayerParameter) -> str:
    text = text_format.MessageToString(layer, as_one_line=True, use_short_repeated_primitives=True)
    return re.sub(r"\[([^,\]]*)\]", r"\1", text)  # A list of one needs no brackets.


def filled(pieces: Iterable[str], indent: str) -> list[str]:
    """As many pieces to a line as fit. Lines after the first are indented."""
    first, *others = pieces
    lines = [first]
    for piece in others:
        if len(longer := f"{lines[-1]} {piece}") <= LINE_WIDTH:
            lines[-1] = longer
        else:
            lines.append(indent + piece)
    return lines


def wrapped(head: list[str], fields: list[str]) -> list[str]:
    """The lines of a layer. One that is too long has its blobs first, and then its fields."""
    if len(line := " ".join([*head, *fields, "}"])) <= LINE_WIDTH:
        return [line]
    *others, last = [head, *map(_settings, fields)]
    last[-1] += " }"
    return [line for pieces in [*others, last] for line in filled(pieces, "  " if pieces is head else "    ")]


def _settings(field: str) -> list[str]:
    """Cuts a field before each of its settings but the first, and never inside a nested message."""
    unclosed = field.removesuffix(" }")
    pieces = re.split(r"(?<=[^{ ]) (?=\w+(?::| \{))(?![^{]*\})", "  " + unclosed)
    pieces[-1] += field.removeprefix(unclosed)
    return pieces
