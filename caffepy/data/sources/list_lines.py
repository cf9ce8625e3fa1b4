"""The lines of an image list: a path, and then one number or several."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from caffepy.data.images import IMAGE_SUFFIX, SUFFIXES
from caffepy.data.samples import BadRecord
from caffepy.text import cells, decoded, lines

_MAX_LINE = 1 << 16
_LINES_TO_JUDGE = 1000
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# A path may hold spaces and numbers, so only quotes or an image's suffix tell where several labels begin.
_MARKED_PATH = re.compile(
    rf'("(?:[^"]|"")*"|.*\.(?i:{"|".join(SUFFIXES)}))([\s,;]+)([-+.0-9"][-+.0-9eE"\s,;]*)'
)
_ANY_PATH = re.compile(rf'(.*[^\s,;])([\s,;]+)("?{_NUMBER.pattern}"?)')
_AFTER_SUFFIX = re.compile(rf"{IMAGE_SUFFIX.pattern}[\s,;\"]+(?P<rest>[^/]{{1,2000}})$", re.IGNORECASE)
_THOUSANDS = re.compile(r'"[-+]?[1-9][0-9]{0,2},[0-9]{3}"')
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+")

Entry = tuple[str, Sequence[float], int]  # The path, the labels and the line.
Parse = Callable[[str], tuple[str, Sequence[float]]]


def parsed_lines(text: Iterable[str], parse: Parse, problems: list[str]) -> Iterator[Entry]:
    """Passes over comments and headings."""
    at_top = True
    for number, line in lines(text):
        if line.startswith("# ") or (line[0] == "#" and not re.search(r"[./!?]", line)):
            continue
        try:
            if len(line) > _MAX_LINE or "\0" in line:
                raise BadRecord("this is not a line of a list")
            yield *parse(line), number
        except BadRecord as problem:
            if at_top and is_heading(line):
                continue
            problems.append(f":{number}: {problem}")
        at_top = False


def with_equal_counts(entries: Iterator[Entry], problems: list[str]) -> Iterator[Entry]:
    """Those with as many labels as most of the first lines have."""
    first = list(islice(entries, _LINES_TO_JUDGE))
    counts = Counter(len(labels) for _, labels, _ in first)
    usual = max(counts, key=counts.__getitem__, default=0)
    for entry in chain(first, entries):
        path, labels, number = entry
        if len(labels) == usual:
            yield entry
        elif unread := _AFTER_SUFFIX.search(path):
            problems.append(
                f":{number}: among its labels, {unread['rest'][:200]!r} holds what is not a number"
            )
        else:
            problems.append(f":{number}: it has {len(labels)} label(s), where other lines have {usual}")


def is_heading(line: str) -> bool:
    """A title or the names of the columns."""
    return len(line) <= _MAX_LINE and not re.search(r"\.[^\W\d]|[/\\\0]", line)


def path_and_labels(line: str) -> tuple[str, list[float]]:
    match = _split(line) or _split(decoded(line).strip())  # The space may be an old one.
    if not match:
        raise BadRecord(f"expected a path and then one or more numbers as labels, not {line[:200]!r}")
    path, gap, numbers = match.groups()
    return unquoted(path), [float(numbers)] if numbers.isdigit() else _labels(gap, numbers)


def path_and_class(line: str) -> tuple[str, list[float]]:
    path, labels = path_and_labels(line)
    if len(labels) > 1 or not labels[0].is_integer():
        raise BadRecord(f"expected a path and then one whole number as its class, not {line[:200]!r}")
    return path, labels


def unquoted(path: str) -> str:
    return ",".join(cells(path, ",")) if path[0] == path[-1] == '"' else path


def _split(line: str) -> re.Match[str] | None:
    return _MARKED_PATH.fullmatch(line) or _ANY_PATH.fullmatch(line)


def _labels(gap: str, text: str) -> list[float]:
    """`gap` is what stood between the path and this text."""
    separator = next((mark for mark in ";," if mark in gap), None)
    if not separator and any(map(_DECIMAL_COMMA.fullmatch, text.split())):
        raise BadRecord(
            f"a comma in {text[:40]!r} may be a decimal point or may stand between labels; "
            "write points, with spaces between labels"
        )
    separator = separator or next((mark for mark in ";,\t" if mark in text), None)
    if separator == "," and (unclear := _THOUSANDS.search(text)):
        raise BadRecord(f"the comma in {unclear[0]} may be a decimal point or may mark thousands")
    words = [word for cell in cells(text, separator) for word in cell.split() or [""]]
    labels = []
    for place, word in enumerate(words, 1):
        plain = word.replace(",", ".")
        if not _NUMBER.fullmatch(plain) or not math.isfinite(label := float(plain)):
            raise BadRecord(f"its label {place} is {word[:40]!r}, not a finite number")
        labels.append(label)
    if not words or (len(words) > 1 and sum(map(gap.count, ",;")) > 1):
        raise BadRecord("its first label is missing")
    return labels
