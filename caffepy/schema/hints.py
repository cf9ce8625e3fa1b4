"""Works out what the author of a faulty prototxt meant."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from caffepy.errors import suggest
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema import tokens
from caffepy.schema.fields import Field, fields_of
from caffepy.schema.forks import Refused, refused_field, refused_type
from caffepy.schema.tokens import Token
from caffepy.schema.typos import suggest_spelling

_WANTED = {"string": "text in quotes", "bool": "true or false", "float": "a number"}
_OWN_LAYER = "docs/extending.md shows how to add a layer."

# The open messages, outermost first, each with its field's name and its line.
Blocks = Sequence[tuple[Any, str, int]]


def unknown_type(name: str, known: Iterable[str]) -> str:
    if refused := refused_type(name):
        return f"layer type {name[:100]!r} {_is_from(refused)} {_OWN_LAYER}"
    others = f" docs/reference.md lists the types there are, and {_OWN_LAYER}"
    return f"unknown layer type {name[:100]!r}.{suggest_spelling(name[:100], known) or others}"


def unknown_v1_type(name: str, known: Iterable[str]) -> str:
    if refused_type(name):
        return unknown_type(name, known)
    remedy = suggest_spelling(name[:100], known) or " The types in docs/reference.md need 'layer' blocks."
    return f"the older 'layers' blocks have no type {name[:100]!r}.{remedy}"


def lost_place(token: Token, blocks: Blocks) -> str:
    """What is wrong, if an unknown field shows that the rest of the file cannot be understood either."""
    message, block_name, block_line = blocks[-1]
    is_net = isinstance(message, pb.NetParameter)
    if len(blocks) > 1 and token.text in ("layer", "layers"):
        return f"{_lacks(token, blocks)} The '{block_name}' that opens on line {block_line} lacks its '}}'."
    others = fields_of(pb.SolverParameter if is_net else pb.NetParameter)
    if not block_name and token.text in others:
        home = "solver" if is_net else "net"
        return f"{_lacks(token, blocks)} It belongs in a {home}: are the two files swapped?"
    return ""


def unknown_field(token: Token, blocks: Blocks) -> str:
    name, problem = token.text[:100], _lacks(token, blocks)
    message, block_name, block_line = blocks[-1]
    layer_type = message.type if isinstance(message, pb.LayerParameter) else ""
    if refused := refused_field(block_name, name):
        kind = f" (layer type {layer_type[:100]!r})" if layer_type else ""
        return f"{token}{kind} {_is_from(refused)} Remove it, if the net can do without it."
    if name.endswith("_param") and refused_type(layer_type):
        return f"{problem} A layer that you add takes its settings from python_param."
    if lost := lost_place(token, blocks):
        return lost
    if isinstance(message, pb.LayerParameter) and name in ("blobs_lr", "weight_decay"):
        return (
            f"{problem} Write param {{ {'lr_mult' if name == 'blobs_lr' else 'decay_mult'}: ... }} instead."
        )
    if isinstance(message, pb.V1LayerParameter) and name in fields_of(pb.LayerParameter):
        return f"{problem} It needs the newer 'layer' blocks; run 'caffepy upgrade_net_proto_text' first."
    if homes := _homes(name, message):
        return f"{problem} It belongs inside {' or '.join(homes[:3])}."
    if len(blocks) > 1 and name in fields_of(blocks[-2][0]):
        return f"{problem} It belongs outside the '{block_name}' that opens on line {block_line}."
    from_a_fork = " If it comes from a fork of Caffe, it is not implemented here; remove it."
    return problem + (suggest_spelling(name, fields_of(message)) or from_a_fork)


def _lacks(token: Token, blocks: Blocks) -> str:
    message, block_name, _ = blocks[-1]
    holder = block_name or ("a net" if isinstance(message, pb.NetParameter) else "a solver")
    return f"{holder} has no field {token}."


def _is_from(refused: Refused) -> str:
    return f"is from {refused.fork}, and caffepy does not implement it. {refused.advice}".rstrip()


def _homes(name: str, message: Any) -> list[str]:
    """The blocks directly inside `message` that have a field `name`; for a layer, its own if it can."""
    homes = [
        field.name
        for field in message.DESCRIPTOR.fields
        if field.message_type and field.name != "origin" and name in field.message_type.fields_by_name
    ]
    own = f"{getattr(message, 'type', '')}param".lower()
    return [home for home in homes if home.replace("_", "") == own] or homes


def bad_value(target: Field, token: Token) -> str:
    wanted = (
        f"one of {', '.join(target.choices)}"
        if target.choices
        else _WANTED.get(target.kind, "a whole number")
    )
    if len(target.choices) > 10:
        wanted = "the name of a layer type in capitals"
    problem = f"'{target.name}' takes {wanted}, not {token}."
    unquoted = token.text[1:-1][:100] if token.kind == "string" else token.text[:100]

    if token.kind in ("symbol", "end"):
        return problem + stray(token)
    if target.name == "type" and target.kind == "string" and unquoted.isupper():
        return f'{problem} Quote it and use the current spelling, as in "InnerProduct".'
    if target.kind == "string":
        return f"{problem} Put it in quotes."
    if target.choices and token.kind == "string":
        return f"{problem} Write it without quotes.{suggest(unquoted, target.choices)}"
    if target.choices:
        return problem + suggest(unquoted, target.choices)
    if token.kind == "string":
        return f"{problem} Write it without quotes."
    value = tokens.real(unquoted)
    if "int" in target.kind and value is not None and value.is_integer() and value < 2**63:
        return f"{problem} Write {int(value)}."
    return problem


def comma_in_number(target: Field) -> str:
    several = f" For several values, write {target.name}: [a, b]." if target.repeated else ""
    return f"a number follows the comma after '{target.name}'. Write numbers as 10000 or 0.5.{several}"


def stray(token: Token) -> str:
    """A sentence about a symbol that has no place in a prototxt, or nothing."""
    if token.kind != "symbol":
        return ""
    symbol = token.text
    plain = unicodedata.normalize("NFKC", symbol)
    if symbol in "\"'":
        return " Close the quotes on the same line."
    if symbol in "\u2018\u2019\u201c\u201d":
        return ' Use straight quotes (").'
    if plain != symbol and plain.isascii():
        return f" Type the ASCII {plain!r} instead."
    if symbol in "}>":
        return " Check that the braces match and that each field has a value."
    if symbol in "/%":
        return " Comments start with '#'."
    if symbol == "=":
        return " Write name: value."
    return "" if symbol.isprintable() else " Check that this is a text file."
