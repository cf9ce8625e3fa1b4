"""Works out what the author of a faulty prototxt meant."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from caffepy.errors import suggest
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema import tokens
from caffepy.schema.fields import Field, fields_of
from caffepy.schema.tokens import Token

# Fields of forks that are known and not implemented. Without this list they would be taken for misspellings.
_FORK_FIELDS = {
    "NVIDIA's Caffe": r"larc\w*|rampup_\w+|min_lr|(default_)?(for|back)ward_(type|math)|solver_data_type"
    r"|global_grad_scale\w*|scale_bias",
    "Intel's Caffe": r"avg_include_pad|compile_net_state|quantization_param",
    "the MPI forks of Caffe": r"group_id|show_loss|algorithm|(video|seg)_data_param|multi_scale|fix_crop"
    r"|more_fix_crop|scale_ratios|max_distort|is_flow|dilation_[hw]",
    "SSD's Caffe": r"(annotated_data|multibox_loss|detection_evaluate)_param"
    r"|(resize|distort|expand)_param",
    "face-recognition forks of Caffe": r"(focal_loss|noise_tolerant_fr|inter_class|triplet_loss)_param"
    r"|contrast_brightness_adjustment|(min|max)_contrast|max_color_shift|smooth_filtering|max_smooth"
    r"|apply_probability",
}
_WANTED = {"string": "text in quotes", "bool": "true or false", "float": "a number"}


def unknown_field(token: Token, blocks: Sequence[tuple[Any, str, int]]) -> str:
    """`blocks` are the open messages, outermost first, each with its field's name and its line."""
    name = token.text[:100]
    message, block_name, block_line = blocks[-1]
    is_net = isinstance(message, pb.NetParameter)
    problem = f"{block_name or ('a net' if is_net else 'a solver')} has no field {token}."

    for fork, pattern in _FORK_FIELDS.items():
        if re.fullmatch(pattern, name):
            typed = isinstance(message, pb.LayerParameter) and message.type
            kind = f" (layer type {message.type[:100]!r})" if typed else ""
            return f"{token}{kind} is from {fork}, and caffepy does not implement it; remove it."
    if len(blocks) > 1 and name in ("layer", "layers"):
        return f"{problem} The '{block_name}' that opens on line {block_line} lacks its '}}'."
    if isinstance(message, pb.LayerParameter) and name in ("blobs_lr", "weight_decay"):
        return (
            f"{problem} Write param {{ {'lr_mult' if name == 'blobs_lr' else 'decay_mult'}: ... }} instead."
        )
    if isinstance(message, pb.V1LayerParameter) and name in fields_of(pb.LayerParameter):
        return f"{problem} It needs the newer 'layer' blocks; run 'caffepy upgrade_net_proto_text' first."
    if not block_name and name in fields_of(pb.SolverParameter if is_net else pb.NetParameter):
        return f"{problem} It belongs in a {'solver' if is_net else 'net'}: are the two files swapped?"
    if homes := _homes(name, message):
        return f"{problem} It belongs inside {' or '.join(homes[:3])}."
    if len(blocks) > 1 and name in fields_of(blocks[-2][0]):
        return f"{problem} It belongs outside the '{block_name}' that opens on line {block_line}."
    nearest = suggest(name, fields_of(message))
    return f"{problem}{nearest} If it comes from a fork of Caffe, it is not implemented here; remove it."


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
