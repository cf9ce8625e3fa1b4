"""The words of protobuf's text format, and the values they spell."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from caffepy.text import decoded

_TOKEN = re.compile(
    r"""
    (?:[^\S\n]|[\ufeff\u200b]|\#[^\n]*+)*+   # Text pasted from the web brings invisible marks along.
    (?:
      (?P<newline>\n)
    | (?P<name>[A-Za-z_]\w*+)
    | (?P<number>\.?[0-9](?:[eE][+-]|[\w.])*+)
    | (?P<string>"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')
    | (?P<symbol>.)
    | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|((?:u[0-9a-fA-F]{4})(?:\\u[0-9a-fA-F]{4})*+|U[0-9a-fA-F]{8})|(.))"
)
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))
_INTEGER = re.compile(r"0[xX](?P<hex>[0-9a-fA-F]{1,30})|(?P<octal>0[0-7]{0,30})|[1-9][0-9]{0,30}")
_REAL = re.compile(
    r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]++)?(?=f?\Z)|(?:inf|infinity|nan)\Z", re.IGNORECASE
)


class Token(NamedTuple):
    kind: str  # name, number, string, symbol or end
    text: str
    line: int

    def __str__(self) -> str:
        """As shown in a message."""
        if self.kind == "end":
            return "the end of the file"
        text = self.text if len(self.text) <= 60 else f"{self.text[:60]}..."
        return text if self.kind == "string" and text.isprintable() else repr(text)


def tokens(text: str) -> Iterator[Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        if kind == "newline":
            line += 1
        else:
            yield Token(kind, match[kind], line)


def integer(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    return int(text, 16 if match["hex"] else 8 if match["octal"] else 10) if match else None


def real(text: str) -> float | None:
    match = _REAL.match(text)
    return float(match[0]) if match else None


def string(literals: list[str]) -> str:
    """The value of adjacent quoted strings. A bad escape is a ValueError that holds it."""
    value = b"".join(_ESCAPE.sub(_unescape, text[1:-1].encode(errors="replace")) for text in literals)
    return decoded(value.decode(errors="surrogateescape"))


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_points, other = match.groups()
    if octal or hexadecimal:
        return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])
    if other and other[0] in _SIMPLE_ESCAPES:
        return bytes([_SIMPLE_ESCAPES[other[0]]])
    try:
        if code_points:  # Through UTF-16, which joins surrogate pairs.
            return (
                match[0].decode("unicode_escape").encode("utf-16", "surrogatepass").decode("utf-16").encode()
            )
    except UnicodeError:
        pass
    raise ValueError(match[0][:10].decode(errors="replace"))
