"""Tells URLs from paths, and keeps their secrets out of what we write."""

import re

SCHEME = r"[a-zA-Z][a-zA-Z0-9+]{0,19}://"

# A password may hold any character, but digits and a slash after the colon are a port.
_LOGIN = re.compile(r"""(?<=://)(?:[^\s/":\[]*:(?!\d+/)[^\s"]*|[^\s/"]*)@(?=[^\s/@]*(?:[/\s"]|$))""")
# Punctuation at the end belongs to the sentence around the URL.
_QUERY = re.compile(r"""(://[^\n"?]{0,2000})\?\S*[^\s"':,.;)]""")


def is_url(name: str) -> bool:
    return bool(re.match(SCHEME, name))


def without_secrets(text: str) -> str:
    """Drops each URL's user and password, and its query, which may be a signature."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text)) if "://" in text else text
