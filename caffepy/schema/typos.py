"""Tells a misspelt name from the name of something else, which a fork of Caffe may well have."""

import difflib
import re
from collections.abc import Iterable

_SHORT_NAME = 4  # letters, up to which one more makes another word
_LONG_NAME = 10  # letters, from which two slips are likelier than another word


def suggest_spelling(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name that `name` is likely a typo for, or nothing."""
    by_letters = {_letters(each): each for each in known}
    for nearest in difflib.get_close_matches(_letters(name), by_letters):
        if _is_typo(name, by_letters[nearest]):
            return f" Did you mean '{by_letters[nearest]}'?"
    return ""


def _is_typo(name: str, meant: str) -> bool:
    given, wanted = _letters(name), _letters(meant)
    if given == wanted:
        return True
    has_more = len(given) - len(wanted) > (1 if len(wanted) > _SHORT_NAME else 0)
    if has_more or given[:1] != wanted[:1] or _marks(name) != _marks(meant):
        return False  # as with RReLU, ConvolutionND, SELU and pad_d
    shared = sum(block.size for block in difflib.SequenceMatcher(None, given, wanted).get_matching_blocks())
    only_lacks_letters = shared == len(given)
    slips = max(len(given), len(wanted)) - shared
    return only_lacks_letters or slips <= (2 if len(wanted) >= _LONG_NAME else 1)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower().removesuffix("_param"))


def _marks(name: str) -> list[str]:
    """Its numbers, and a last word of one letter."""
    return re.findall(r"\d+|_[a-z]$", name)
