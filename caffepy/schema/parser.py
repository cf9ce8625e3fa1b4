"""Parses protobuf's text format. Protobuf's own Python parser rejects files that Caffe reads, keeps no line
numbers, and words its errors for programmers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from google.protobuf.message import Message

from caffepy.errors import UserError
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema import hints, tokens
from caffepy.schema.fields import Field, fields_of
from caffepy.schema.forks import is_idle
from caffepy.schema.tokens import Token
from caffepy.schema.unknown import Unknown, placed, refusal, unknown_types

MAX_BLOCKS = 250_000
_MOST_UNKNOWN = 10_000  # fields, after which the rest of the file is not read

_CLOSERS = {"{": "}", "<": ">"}
_DEPTHS = {**dict.fromkeys("{<[", 1), **dict.fromkeys("}>]", -1)}
_BOOLEANS = {**dict.fromkeys(["true", "True", "t"], True), **dict.fromkeys(["false", "False", "f"], False)}
_RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "uint64": range(2**64),
}


@dataclass
class Block:
    """A message whose text is being read."""

    message: Any
    name: str  # of the field that holds it; empty for the file itself
    line: int
    lines: dict[str, int] = field(default_factory=dict)  # where each field was first given


def parse(text: str, file_name: str, message: Message) -> None:
    if sum(map(text.count, _CLOSERS)) > MAX_BLOCKS:
        raise UserError(
            f"{file_name or 'text'}: opens more than the limit of {MAX_BLOCKS:,} blocks; use fewer."
        )
    parser = _Parser(text, file_name)
    parser.read_block(Block(message, "", 1), closer="")
    parser.refuse_unknown_names()


def parse_field(text: str, place: str, message: Message) -> None:
    """Reads one `name: value` that is from no file."""
    _FieldParser(text, place).read_field(Block(message, "", 1))


class _Parser:
    """The schema is not recursive and an unknown field is passed over in a loop, so nesting limits itself."""

    def __init__(self, text: str, file_name: str) -> None:
        self.file_name = file_name
        self.stream = tokens.tokens(text)
        self.token = next(self.stream)
        self.open_blocks: list[Block] = []
        self._layers: list[Block] = []
        self._unknown: list[Unknown] = []

    def refuse_unknown_names(self) -> None:
        """Unknown types by themselves are left to whoever builds the net, as they may yet be registered."""
        if self._unknown:
            typed = [(self._place(block.line), block.message) for block in self._layers if block.message.type]
            raise refusal(unknown_types(typed) + self._unknown)

    def read_block(self, block: Block, closer: str) -> None:
        self.open_blocks.append(block)
        if isinstance(block.message, pb.LayerParameter):
            self._layers.append(block)
        while self.token.text != closer:
            self._read_field(block)
        for required in fields_of(block.message).values():
            if required.required and required.name not in block.lines:
                self._fail(block.line, f"{block.name} needs '{required.name}'; add it.")
        self._record_origin(block)
        self.open_blocks.pop()
        self._take()

    def _read_field(self, block: Block) -> None:
        name = self._take()
        if name.kind == "end":
            self._fail(block.line, f"the '{block.name}' that opens here is never closed; add a '}}'.")
        if name.kind != "name":
            self._fail(name.line, f"expected the name of a field, found {name}.{hints.stray(name)}")
        target = fields_of(block.message).get(name.text)
        if target is None:
            self._pass_over_field(name)
            return
        if target.name in block.lines and not target.repeated:
            first = block.lines[target.name]
            self._fail(name.line, f"'{target.name}' was already given on line {first}; keep one of the two.")
        block.lines.setdefault(target.name, name.line)

        if not self._accept(":") and target.kind != "message":
            self._fail(name.line, f"expected ':' after {name}, found {self.token}.{hints.stray(self.token)}")
        if self.token.text == "[":
            self._read_list(block, target)
        else:
            self._read_value(block, target, name.line)
        # Only `device_id: 0,1` may drop its brackets: elsewhere 127,5 or 10,000 may well be one number.
        while self._accept(",") and self.token.kind == "number":
            if target.name != "device_id":
                self._fail(name.line, hints.comma_in_number(target))
            self._read_value(block, target, name.line)
        self._accept(";")

    def _pass_over_field(self, name: Token) -> None:
        enclosing = [(outer.message, outer.name, outer.line) for outer in self.open_blocks]
        kind = (self.open_blocks[-1].name, name.text)
        has_value = (self._accept(":") or self.token.text in _CLOSERS) and self.token.text not in ("}", ">")
        if not (has_value and is_idle(self._open_layer(), name.text)):
            self._note(name.line, kind, partial(hints.unknown_field, name, enclosing))
        if hints.lost_place(name, enclosing) or not has_value:
            self.refuse_unknown_names()
        self._accept("-")
        depth = _DEPTHS.get(self._take().text, 0)
        while self.token.kind != "end" and (depth > 0 or self.token.kind == "string"):
            depth += _DEPTHS.get(self._take().text, 0)
        self._accept(",")
        self._accept(";")

    def _note(self, line: int, kind: Hashable, explain: Callable[[], str]) -> None:
        self._unknown.append(Unknown(self._place(line), self._open_layer(), kind, explain))
        if len(self._unknown) == _MOST_UNKNOWN:
            self.refuse_unknown_names()

    def _read_list(self, block: Block, target: Field) -> None:
        line = self._take().line
        if not target.repeated:
            self._fail(line, f"'{target.name}' takes one value, not a list; remove the brackets.")
        while not self._accept("]"):
            self._read_value(block, target, self.token.line)
            if not self._accept(",") and self.token.text != "]":
                self._fail(line, f"expected ',' or ']' in the list of '{target.name}', found {self.token}.")

    def _read_value(self, block: Block, target: Field, line: int) -> None:
        if target.kind == "message":
            self._read_message(block, target, line)
        elif target.repeated:
            getattr(block.message, target.name).append(self._scalar(target, line))
        else:
            setattr(block.message, target.name, self._scalar(target, line))

    def _read_message(self, block: Block, target: Field, line: int) -> None:
        opener = self._take()
        if opener.text not in _CLOSERS:
            self._fail(line, f"expected '{{' after '{target.name}', found {opener}.{hints.stray(opener)}")
        holder = getattr(block.message, target.name)
        child = holder.add() if target.repeated else holder
        child.SetInParent()
        self.read_block(Block(child, target.name, line), _CLOSERS[opener.text])

    def _scalar(self, target: Field, line: int) -> Any:
        if target.kind == "string":
            return self._string(target, line)
        sign = -1 if self._accept("-") else 1
        token = self._take()
        if target.kind == "float":
            if (real := tokens.real(token.text)) is not None:
                return sign * real
        elif (whole := tokens.integer(token.text)) is not None:
            allowed = target.choices.values() if target.kind == "enum" else _RANGES.get(target.kind, range(2))
            if sign * whole in allowed:
                return bool(whole) if target.kind == "bool" else sign * whole
            if isinstance(allowed, range) and target.kind != "bool":
                bounds = f"from {allowed.start} to {allowed.stop - 1}"
                self._fail(line, f"'{target.name}' cannot be {sign * whole}; give a value {bounds}.")
        elif sign > 0 and token.text in (names := _BOOLEANS if target.kind == "bool" else target.choices):
            return names[token.text]
        elif target.name == "type" and token.kind == "name" and self.open_blocks[-1].name == "layers":
            self._note(line, token.text, partial(hints.unknown_v1_type, token.text, target.choices))
            return pb.V1LayerParameter.NONE
        self._fail(line, hints.bad_value(target, token._replace(text="-" * (sign < 0) + token.text)))

    def _string(self, target: Field, line: int) -> str:
        literals = []
        while self.token.kind == "string":
            literals.append(self._take().text)
        if not literals:
            self._fail(line, hints.bad_value(target, self.token))
        try:
            return tokens.string(literals)
        except ValueError as escape:
            self._fail(line, f"'{target.name}' has the unknown escape {escape}; write / or \\\\ in a path.")

    def _record_origin(self, block: Block) -> None:
        if not self.file_name or not hasattr(block.message, "origin"):
            return
        if isinstance(block.message.origin, str):
            block.message.origin = self._place(block.line)
            return
        block.message.origin.add(field="", place=self._place(block.line) if block.name else self.file_name)
        for name, line in block.lines.items():
            block.message.origin.add(field=name, place=self._place(line))

    def _take(self) -> Token:
        token, self.token = self.token, next(self.stream, self.token)
        return token

    def _accept(self, symbol: str) -> bool:
        if self.token.text != symbol:
            return False
        self._take()
        return True

    def _place(self, line: int) -> str:
        return f"{self.file_name}:{line}" if self.file_name else f"line {line}"

    def _fail(self, line: int, problem: str) -> NoReturn:
        self.refuse_unknown_names()  # They come earlier in the file, and may be the cause.
        raise UserError(placed(self._place(line), self._open_layer(), problem))

    def _open_layer(self) -> Any:
        layers = [block.message for block in self.open_blocks if block.name in ("layer", "layers")]
        return layers[-1] if layers else None


class _FieldParser(_Parser):
    def read_field(self, block: Block) -> None:
        self.open_blocks.append(block)
        self._read_field(block)
        self.refuse_unknown_names()
        if self.token.kind != "end":
            self._fail(1, f"{self.token} follows the value; give one value, or a list in brackets.")

    def _place(self, line: int) -> str:
        return self.file_name
