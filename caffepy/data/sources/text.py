"""Tables of numbers, one sample on each line. A sample is (features, 1, 1), and its label a float."""

import array
import re
from typing import NamedTuple

import numpy as np

from caffepy.data.samples import Array, BadRecord, Sample
from caffepy.data.sources.base import IndexedShard
from caffepy.data.store.kept import Arrays
from caffepy.errors import UserError
from caffepy.files import read_text

MAX_TEXT_BYTES = 4 << 30

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_EXACT = 2**24
_REMARK = re.compile(r"sep=|#(?![A-Z/0]+[!?]|N/A)")  # A spreadsheet's #REF! is a bad value, not a comment.
_SNIFFED = 1 << 20
_MISSING = ("na", "n/a", "nan", "null", "none", "inf")
_PLAIN_CHARACTERS = {0xFEFF: None, 0x200B: None, 0x2212: "-"}


class TextShard(IndexedShard):
    def scan(self, problems: list[str]) -> Arrays:
        values, lines = array.array("f"), array.array("q")
        text = read_text(self.path, MAX_TEXT_BYTES).translate(_PLAIN_CHARACTERS)
        dialect, width, at_top = _Dialect.of(text), 0, True
        for number, line in enumerate(text.split("\n"), 1):
            cells = dialect.cells(line)
            if not cells or _REMARK.match(cells[0]):
                continue
            if at_top and self._is_heading(cells, number):
                # Names may hold spaces, so only a separator lets them be counted.
                width = len(cells) if dialect.separator and len(cells) > 1 else 0
                continue
            at_top = False
            try:
                row = _numbers(cells)
                if len(row) != (width := width or len(row)):
                    raise BadRecord(f"it has {len(row)} numbers, where the lines before have {width} columns")
                self._check_label(row)
            except BadRecord as problem:
                problems.append(f":{number}: {problem}")
                continue
            values.extend(row)
            lines.append(number)
        table, labels = (
            np.frombuffer(values, np.float32).reshape(len(lines), width),
            np.zeros(len(lines), np.float32),
        )
        if self.choices.labelled and lines:
            column = self.choices.label_column
            table, labels = np.delete(table, column, axis=1), table[:, column]
        return {"rows": table, "labels": labels, "lines": np.array(lines)}

    def read(self, index: int) -> Sample:
        return Sample(self.rows[index].reshape(1, 1, -1), self.index["labels"].item(index))

    def labels(self) -> Array:
        return self.index["labels"].astype(np.float64)

    def place(self, index: int) -> str:
        return f"{self.name}:{self.index['lines'][index]}"

    def _is_heading(self, cells: list[str], number: int) -> bool:
        """Whether a line is a title or the names of the columns, and not a row with missing values."""
        if any(re.search(r"\.(jpe?g|png|bmp|h5|hdf5)\b", cell, re.IGNORECASE) for cell in cells):
            raise UserError(f"{self.name}: this lists files; read it with an ImageData or HDF5Data layer.")
        others = [cell for cell in cells if not _NUMBER.fullmatch(cell) and cell.lower() not in _MISSING]
        if 2 * len(others) <= len(cells) or not any(character.isalpha() for character in "".join(others)):
            return False
        if not cells[0]:
            raise UserError(
                f"{self.name}:{number}: the first column has no name, as with row numbers; "
                "remove the column, or name it if it is a feature."
            )
        return True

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
        lines = (line.strip() for line in text[:_SNIFFED].split("\n"))
        numbers = "\n".join(line for line in lines if re.match(r"[\",;|]*[-+.0-9]", line))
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


def _numbers(cells: list[str]) -> list[float]:
    for column, cell in enumerate(cells, 1):
        if len(cell) > 400 or not _NUMBER.fullmatch(cell) or abs(float(cell)) > _LARGEST:
            raise BadRecord(f"its value {column} is {cell[:40]!r}, not a finite number")
    return list(map(float, cells))
