"""Text files whose lines end in a few numbers, such as a photo's name and its landmarks."""

import re
from collections.abc import Iterable, Iterator

from caffepy.data.images import IMAGE_SUFFIX
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.text import cells, lines, streamed

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_LONGEST_LINE = 8192


def named_rows(path: str, counts: tuple[int, ...], form: str) -> Iterator[tuple[int, str, list[float]]]:
    """Each line's number, name and values. All lines have as many values: one of `counts`."""
    first_line, first_count = 0, 0
    with open_input(path) as file:
        for number, line in lines(streamed(file)):
            words, values = split(line)
            if not words and len(values) > max(counts):  # The name is itself a number.
                words, values = fields(line)[:1], values[1:]
            if is_remark(line, values, at_top=not first_line):
                continue
            has_word_after_name = len(words) > 1 and not IMAGE_SUFFIX.search(words[-1])
            if not words or has_word_after_name or len(values) not in counts:
                raise unexpected(f"{path}:{number}", form, line)
            if not first_line:
                first_line, first_count = number, len(values)
            if len(values) != first_count:
                raise UserError(
                    f"{path}:{number}: it has {len(values)} numbers, but line {first_line} has "
                    f"{first_count}; give every line the same columns"
                )
            yield number, " ".join(words), values
    if not first_line:
        raise UserError(f"{path}: it has no lines of the form '{form}'; check that it is the right file")


def split(line: str) -> tuple[list[str], list[float]]:
    """The numbers at the end of a line, and the fields before them."""
    words, values = fields(line), []
    while words and _NUMBER.fullmatch(words[-1]):
        values.append(float(words.pop().replace(",", ".")))
    return words, values[::-1]


def fields(line: str) -> list[str]:
    """Spaces separate them only where nothing else does. A comma that does not is a decimal point."""
    if len(line) > _LONGEST_LINE:
        return [line]
    for separator in "\t;|,":
        found = cells(line, separator) if separator in line else []
        if len(found) > 2 and _are_numbers(found[-2:]):
            return found
    return cells(line, None)


def is_remark(line: str, values: list[float], at_top: bool) -> bool:
    """A comment or, above the first row, a title or the names of the columns."""
    could_be_a_row = len(values) > 1 or IMAGE_SUFFIX.search(line)
    return line.startswith("# ") or (not could_be_a_row and (at_top or line.startswith("#")))


def unexpected(place: str, form: str, line: str) -> UserError:
    return UserError(f"{place}: expected '{form}', not {line[:120]!r}; repair the line")


def _are_numbers(words: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, words))
