"""The error that users see."""

import difflib
from collections.abc import Iterable

from caffepy.urls import without_secrets


class UserError(Exception):
    """A mistake in the user's input or set-up. The message names the place and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to `name`, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
