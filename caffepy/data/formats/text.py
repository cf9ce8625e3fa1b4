"""Tables of numbers, one sample on each line. A sample is (features, 1, 1), and its label a float."""

import array
import re
from collections.abc import Iterator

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
        """The cells of each line, but for blank lines, comments and a header."""
        at_top = True
        for number, line in enumerate(read_text(self.path, MAX_TEXT_BYTES).split("\n"), 1):
            cells = _cells(line.strip().lstrip("\ufeff"))
            if not cells or cells[0].startswith("#") or cells == ["sep="]:
                continue
            if at_top and re.search(r"\.(jpe?g|png|bmp|h5|hdf5)\b", line, re.IGNORECASE):
                raise UserError(
                    f"{self.name}: this lists files; read it with an ImageData or HDF5Data layer."
                )
            if not at_top or any(map(_NUMBER.fullmatch, cells)):
                yield number, cells
            at_top = False

    def _check_label(self, row: list[float]) -> None:
        if not self.choices.labelled:
            return
        column = self.choices.label_column
        if len(row) < 2 or not -len(row) <= column < len(row):
            raise BadRecord(f"its {len(row)} numbers are too few for features and a label in column {column}")
        if row[column].is_integer() and _LARGEST_EXACT < row[column] != float(np.float32(row[column])):
            raise BadRecord(f"its label {row[column]:.0f} would be rounded, as text labels are 32-bit floats")


def _cells(line: str) -> list[str]:
    if ";" in line or ("\t" in line and re.search(r"[0-9],[0-9]", line)):
        cells = re.split(r"[;\t]", line.rstrip(";").replace(",", "."))  # The commas are decimal ones.
    elif "," in line:
        cells = line.rstrip(",").split(",")
    else:
        cells = line.split()
    return [] if cells == [""] else [cell.strip().strip('"') for cell in cells]


def _numbers(cells: list[str]) -> list[float]:
    for column, cell in enumerate(cells, 1):
        if len(cell) > 400 or not _NUMBER.fullmatch(cell) or abs(float(cell)) > _LARGEST:
            raise BadRecord(f"its value {column} is {cell[:40]!r}, not a finite number")
    return list(map(float, cells))
