"""Tables of numbers, one sample on each line. A sample is (features, 1, 1), and its label a float."""

import array
import re
from itertools import chain, islice, takewhile
from typing import NamedTuple

import numpy as np

from caffepy.data.samples import Array, BadRecord, Sample
from caffepy.data.sources.base import IndexedShard, Shard
from caffepy.data.store.kept import Arrays
from caffepy.errors import UserError
from caffepy.files import read_text
from caffepy.text import cells, lines

MAX_TEXT_BYTES = 4 << 30

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_EXACT = 2**24
_REMARK = re.compile(r'"?#(?![A-Z/0]+[!?]|N/A)')  # A spreadsheet's #REF! is a bad value, not a comment.
_THOUSANDS_SPACE = re.compile(r"(?<=[0-9])[\xa0\u202f\u2009](?=[0-9]{3}\b)")
_SNIFFED = 1 << 20
_MISSING = ("na", "n/a", "nan", "null", "none", "inf")
_LABEL_NAMES = ("label", "labels", "class", "class_id", "cls", "category", "target", "y")
_PLAIN_CHARACTERS = {0xFEFF: None, 0x200B: None, 0x2212: "-"}


class TextShard(IndexedShard):
    leaves_open = ("label_column",)

    def scan(self, problems: list[str]) -> Arrays:
        text = read_text(self.path, MAX_TEXT_BYTES).translate(_PLAIN_CHARACTERS)
        dialect = _Dialect.of(text)
        first, header = self._heading(text, dialect)
        body = ((number, line) for number, line in lines(text) if number >= first and not _REMARK.match(line))
        top = list(islice(body, 1))
        has_row_names, width = dialect.columns(header, top[0][1] if top else "")
        width = width or self._tabbed_width(text, first)
        values, numbers = array.array("f"), array.array("q")
        for number, line in chain(top, body):
            try:
                row = _numbers(dialect.cells(line)[has_row_names:])
                if len(row) != (width := width or len(row)):
                    raise BadRecord(f"it has {len(row)} numbers, where the table has {width} columns")
                self._check_label(row)
            except BadRecord as problem:
                problems.append(f":{number}: {problem}")
                continue
            values.extend(row)
            numbers.append(number)
        table = np.frombuffer(values, np.float32).reshape(len(numbers), width)
        labels = np.zeros(len(numbers), np.float32)
        if self.choices.labelled and numbers:
            for _, line in takewhile(lambda above: above[0] < first, lines(text[:_SNIFFED])):
                self._check_names(line, dialect, width)
            table, labels = np.delete(table, self._label_column, axis=1), table[:, self._label_column]
        counts_rows = len(table) > 4 and table[0, 0] in (0, 1) and (np.diff(table[:, 0]) == 1).all()
        if counts_rows or header.startswith("Unnamed: 0"):  # pandas' name for row numbers that it read back
            self._doubt = ": its first feature counts the rows; if those are row numbers, remove the column"
        names = np.array(dialect.names(header), str)
        return {"rows": table, "labels": labels, "lines": np.array(numbers), "names": names}

    def depends_on(self) -> object:
        return "empty cells between tabs"  # An index of release 0.1.0 may have passed over them.

    def check_agrees_with(self, first: Shard) -> None:
        if isinstance(first, TextShard):
            mine, theirs = (shard.index["names"].tolist() for shard in (self, first))
            if mine != theirs and sorted(mine) == sorted(theirs):
                raise UserError(
                    f"{self.name}: its columns are in another order than in {first.name}; sort them."
                )

    def read(self, index: int) -> Sample:
        return Sample(self.rows[index].reshape(1, 1, -1), self.index["labels"].item(index))

    def labels(self) -> Array:
        return self.index["labels"].astype(np.float64)

    def place(self, index: int) -> str:
        return f"{self.name}:{self.index['lines'][index]}"

    @property
    def _label_column(self) -> int:
        return -1 if self.choices.label_column is None else self.choices.label_column

    def _heading(self, text: str, dialect: "_Dialect") -> tuple[int, str]:
        """The line at which the samples start, and the last line of words above it."""
        header, number, rest = "", 0, lines(text[:_SNIFFED])
        for number, line in rest:
            row = dialect.cells(line)
            if _REMARK.match(line):
                continue
            if self._is_heading(row, number):
                header = line
            elif not header and len(row) > 1 and row == [str(column) for column in range(len(row))]:
                # pandas numbers the columns of an array, and writes all its floats with a point.
                is_header = "." in "".join(dialect.cells(next(rest, (0, ""))[1]))
                outcome = "left out; write 0.0 for a sample" if is_header else "read; remove it if it is one"
                self._doubt = f":{number}: this line looks like pandas' header, and is {outcome}"
                return (number + 1, line) if is_header else (number, "")
            else:
                return number, header
        return number + 1, header

    def _tabbed_width(self, text: str, first: int) -> int:
        """The columns of a table with tabs and some empty cells, or 0.

        Tabs count as white space, so rows that each lack a value would seem whole. But tabs that merely
        line numbers up differ in number from line to line."""
        written = text[:_SNIFFED].split("\n")[: -1 if len(text) > _SNIFFED else None]
        body = (number for number, line in lines(written) if number >= first and not _REMARK.match(line))
        counts = [[len(cell.split()) for cell in written[number - 1].split("\t")] for number in body]
        if len(set(map(len, counts))) != 1 or all(map(all, counts)):
            return 0
        most = np.max(counts, axis=0)
        if not np.trim_zeros(most).all():
            self._doubt = ": a column is empty in every row, and is left out; remove it, or fill it"
        return int(most.sum())

    def _is_heading(self, row: list[str], number: int) -> bool:
        """Whether a line is a title or the names of the columns, and not a row with missing values."""
        if any(re.search(r"\.(jpe?g|png|bmp|h5|hdf5)\b", cell, re.IGNORECASE) for cell in row):
            raise UserError(f"{self.name}: this lists files; read it with an ImageData or HDF5Data layer.")
        others = [cell for cell in row if not _NUMBER.fullmatch(cell) and cell.lower() not in _MISSING]
        # pandas numbers the columns of an array, and a label that is added to them has a name.
        numbered = [cell for cell in row if cell not in others]
        is_numbered = len(numbered) > 1 and numbered == [str(column) for column in range(len(numbered))]
        is_named = is_numbered and any(cell.lower() in _LABEL_NAMES for cell in others)
        is_words = is_named or (2 * len(others) > len(row) and any(map(str.isalpha, "".join(others))))
        if row[:1] == [""] and (is_words or row[1:3] == ["0", "1"]):
            raise UserError(
                f"{self.name}:{number}: the first column has no name, as with row numbers; "
                "remove the column, or name it if it is a feature."
            )
        return is_words

    def _check_names(self, line: str, dialect: "_Dialect", width: int) -> None:
        """Speaks up if a line above the samples puts the label elsewhere than in the last column."""
        names = dialect.names(line.lower().lstrip("# "))  # NumPy writes its header as a comment.
        named = [column for column, name in enumerate(names) if name in _LABEL_NAMES]
        if "x" in names:  # Then y is a coordinate.
            named = [column for column in named if names[column] != "y"]
        if self.choices.label_column is None and len(names) == width and named and named[-1] != width - 1:
            self._doubt = (
                f": its header calls column {named[0]} '{names[named[0]]}', but the label is by default "
                f"the last; set label_column to {named[0]}, or to -1 for the last"
            )
            # A feature may well have one of the other names, and a comment may be prose.
            if names[named[0]] in ("label", "labels") and not _REMARK.match(line):
                raise UserError(f"{self.name}{self._doubt}.")

    def _check_label(self, row: list[float]) -> None:
        if not self.choices.labelled:
            return
        column = self._label_column
        if len(row) < 2 or not -len(row) <= column < len(row):
            raise BadRecord(f"its {len(row)} numbers are too few for features and a label in column {column}")
        if row[column].is_integer() and _LARGEST_EXACT < row[column] != float(np.float32(row[column])):
            raise BadRecord(f"its label {row[column]:.0f} would be rounded, as text labels are 32-bit floats")


class _Dialect(NamedTuple):
    """`csv.Sniffer` would take decimal commas for separators, and gives up at one ragged line."""

    separator: str | None  # None: any white space.
    decimal_comma: bool

    @staticmethod
    def of(text: str) -> "_Dialect":
        """Judges by the first lines of numbers."""
        numbers = "\n".join(line for _, line in lines(text[:_SNIFFED]) if re.match(r'[",;|]*[-+.0-9]', line))
        unquoted = re.sub(r'"[^"\n]*"', "0", numbers)
        is_spaced = re.search(r"[0-9.][ \t]+[-+.0-9]", unquoted)
        separator = next((mark for mark in (";|" if is_spaced else ";|,") if mark in unquoted), None)
        inside_cells = numbers if separator != "," else " ".join(re.findall(r'"[^"\n]*"', numbers))
        # 1,234 alone may as well be a thousand and more, so it is refused rather than guessed at.
        surely_decimal = re.search(r"[0-9],(?![0-9]{3}\b)[0-9]|\b0,[0-9]", inside_cells)
        return _Dialect(separator, "." not in numbers and bool(surely_decimal))

    def columns(self, header: str, first_line: str) -> tuple[bool, int]:
        """Whether each row starts with its name, and how many numbers it must have, if the header tells."""
        names, row = self.names(header), self.cells(first_line)
        # R starts each row with a quoted name, for which its header has no column.
        is_quoted = header.startswith('"') and bool(re.fullmatch(r'"[^"]*"[^"]+', first_line))
        has_row_names = is_quoted and len(row) == len(names) + 1
        # Names may hold spaces, so only a separator lets them be counted.
        is_counted = len(names) > 1 and (self.separator or "\t" in header)
        return has_row_names, len(names) if is_counted and len(row) != len(self.cells(header)) else 0

    def names(self, line: str) -> list[str]:
        if self.separator is None and "\t" in line:
            return [name for name in cells(line, "\t") if name]
        return cells(line, self.separator)

    def cells(self, line: str) -> list[str]:
        if not line.isascii() and (self.separator or "\t" in line):
            line = _THOUSANDS_SPACE.sub("", line)
        row = cells(line, self.separator)
        return [cell.replace(",", ".") for cell in row] if self.decimal_comma else row


def _numbers(row: list[str]) -> list[float]:
    for column, cell in enumerate(row, 1):
        if len(cell) > 400 or not _NUMBER.fullmatch(cell) or abs(float(cell)) > _LARGEST:
            raise BadRecord(f"its value {column} is {cell[:40]!r}, not a finite number")
    return list(map(float, row))
