"""Text as people save it: its encodings, its lines and their cells."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator

OLD_ENCODINGS = ["cp1252", "gb18030", "latin_1"]

_BLANK = " \t\ufeff\u200b\xa0\u3000"
_SNIFFED = 4096
_WIDE_ENCODINGS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
_WIDE_START = re.compile(rb"\xff\xfe|(\0\0)?\xfe\xff|\0?([\t-~]\0){2}|(\0[\t-~]){2}")
_LINE_WITH_BYTES = re.compile(r"(?m)^.*[\udc80-\udcff].*")


def as_written(data: bytes) -> str:
    """Text whose lines end in line feeds. Bytes that are not UTF-8 are kept, as in Python's file names."""
    text = data.decode(*_codec(data[:_SNIFFED]))
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def streamed(file: io.BufferedReader) -> Iterator[str]:
    """The lines that `as_written` would give, one at a time, for a file that may be huge."""
    with io.TextIOWrapper(file, *_codec(file.peek()[:_SNIFFED])) as text:
        for line in text:
            yield line[:-1] if line[-1] == "\n" else line.removesuffix("\x1a")


def decoded(text: str) -> str:
    """Reads the bytes kept in `text` as GBK or Windows-1252, line by line since editors mix them."""
    return text if text.isascii() else _LINE_WITH_BYTES.sub(_decode_line, text)


def looks_like_text(start: bytes) -> bool:
    return not re.search(r"[\0-\x08\x0e-\x19]", as_written(start))


def lines(text: str | Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line with its number. A spreadsheet's empty rows, empty last cells and `sep=` are left out."""
    for number, line in enumerate(text.split("\n") if isinstance(text, str) else text, 1):
        line = line.strip().lstrip(_BLANK).rstrip(_BLANK + ",;|")
        if line.strip(_BLANK + ',;|"') not in ("", "sep="):
            yield number, line


def cells(line: str, separator: str | None) -> list[str]:
    """Without a `separator`, any white space is one."""
    line = line if separator else " ".join(line.split())
    try:
        row = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True), [])
    except csv.Error:  # The cell is too long to be anything that we read.
        return [line]
    while row and not row[-1]:
        row.pop()
    return [cell.strip() for cell in row]


def _codec(start: bytes) -> tuple[str, str]:
    """The encoding of a file that starts so, and what to do with bytes that do not fit it."""
    if _WIDE_START.match(start):
        return _likeliest(start, _WIDE_ENCODINGS), "replace"
    return "utf-8-sig", "surrogateescape"


def _decode_line(match: re.Match[str]) -> str:
    line = match[0].encode(errors="surrogateescape")
    # On so little text the library would take an accented letter and the next for one Chinese character.
    chinese = ["gb18030"] if re.search(rb"[\x80-\xff]{2}", line) else []
    return line.decode(_likeliest(line, ["cp1252", *chinese]), errors="replace")


def _likeliest(data: bytes, encodings: list[str]) -> str:
    import charset_normalizer

    best = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=math.inf).best()
    return best.encoding if best else "latin_1"
