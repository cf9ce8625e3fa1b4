"""Tables of numbers, one sample on each line. A sample is (features, 1, 1), and its label a float."""

import array
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caffepy.data.formats.base import IndexedShard
from caffepy.data.samples import Array, BadRecord, Sample
from caffepy.data.store import Arrays
from caffepy.errors import UserError
from caffepy.files import decode_text, read_text

MAX_TEXT_BYTES = 4 << 30

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_EXACT = 2**24
_SNIFFED = 1 << 20
_MISSING = ("na", "n/a", "nan", "null", "none", "inf")
_PLAIN_CHARACTERS = {0xFEFF: None, 0x200B: None, 0x2212: "-"}


def looks_like_text(start: bytes) -> bool:
    return not re.search(r"[\0-\x08\x0e-\x19]", decode_text(start))


class TextShard(IndexedShard):
    def scan(self, problems: list[str]) -> Arrays:
        values, lines, width = array.array("f"), array.array("q"), 0
        for number, cells in self._lines():
            try:
                row = _numbers(cells)
                if len(row) != (width := width or len(row)):
                    raise BadRecord(f"it has {len(row)} numbers, where the lines before have {width}")
                self._check_label(row)
            except BadRecord as problem:
                problems.append(f":{number}: {problem}")
                continue
            values.extend(row)
            lines.append(number)
        table = np.frombuffer(values, np.float32).reshape(len(lines), width)
        if not self.choices.labelled or not lines:
            return {"rows": table, "labels": np.zeros(len(lines), np.float32), "lines": np.array(lines)}
        column = self.choices.label_column
        return {
            "rows": np.delete(table, column, axis=1),
            "labels": table[:, column],
            "lines": np.array(lines),
        }

    def read(self, index: int) -> Sample:
        return Sample(self.rows[index].reshape(1, 1, -1), self.index["labels"].item(index))

    def labels(self) -> Array:
        return self.index["labels"].astype(np.float64)

    def place(self, index: int) -> str:
        return f"{self.name}:{self.index['lines'][index]}"

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        """The cells of each line, but for blank lines, comments, and a title or header at the top."""
        text = read_text(self.path, MAX_TEXT_BYTES).translate(_PLAIN_CHARACTERS)
        dialect = _Dialect.of(text)
        at_top = True
        for number, line in enumerate(text.split("\n"), 1):
            cells = dialect.cells(line)
            if not cells or cells[0].startswith(("#", "sep=")):
                continue
            if at_top and re.search(r"\.(jpe?g|png|bmp|h5|hdf5)\b", line, re.IGNORECASE):
                raise UserError(
                    f"{self.name}: this lists files; read it with an ImageData or HDF5Data layer."
                )
            if (
                at_top
                and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < len(cells)
                and _has_words(cells)
            ):
                if not cells[0]:
                    raise UserError(
                        f"{self.name}:{number}: the first column has no name, as with row numbers; "
                        "remove the column, or name it if it is a feature."
                    )
                continue
            at_top = False
            yield number, cells

    def _check_label(self, row: list[float]) -> None:
        if not self.choices.labelled:
            return
        column = self.choices.label_column
        if len(row) < 2 or not -len(row) <= column < len(row):
            raise BadRecord(f"its {len(row)} numbers are too few for features and a label in column {column}")
        if row[column].is_integer() and _LARGEST_EXACT < row[column] != float(np.float32(row[column])):
            raise BadRecord(f"its label {row[column]:.0f} would be rounded, as text labels are 32-bit floats")


class _Dialect(NamedTuple):
    separator: str | None  # None: any white space.
    decimal_comma: bool

    @staticmethod
    def of(text: str) -> "_Dialect":
        """Judges by the first lines of numbers."""
        lines = [line.strip() for line in text[:_SNIFFED].split("\n") if not re.search(r"[^\W\deE]|#", line)]
        numbers = "\n".join(lines)
        spaced = re.search(r"[0-9.\"][ \t]+[-+.0-9\"]", numbers)
        separator = (
            ";"
            if ";" in numbers
            else "|"
            if "|" in numbers
            else ","
            if "," in numbers and not spaced
            else None
        )
        # 1,234 alone may as well be a thousand and more, so it is refused rather than guessed at.
        surely_decimal = re.search(r"[0-9],(?![0-9]{3}\b)[0-9]|\b0,[0-9]", numbers)
        return _Dialect(separator, separator != "," and "." not in numbers and bool(surely_decimal))

    def cells(self, line: str) -> list[str]:
        line = line.replace(",", ".") if self.decimal_comma else line
        cells = [cell.strip().strip('"') for cell in line.split(self.separator)]
        while cells and not cells[-1]:
            cells.pop()
        return cells


def _has_words(cells: list[str]) -> bool:
    """Tells a header from a first row that has missing values."""
    return any(
        re.search(r"[^\W\d]", cell) and not _NUMBER.fullmatch(cell) and cell.lower() not in _MISSING
        for cell in cells
    )


def _numbers(cells: list[str]) -> list[float]:
    for column, cell in enumerate(cells, 1):
        if len(cell) > 400 or not _NUMBER.fullmatch(cell) or abs(float(cell)) > _LARGEST:
            raise BadRecord(f"its value {column} is {cell[:40]!r}, not a finite number")
    return list(map(float, cells))
