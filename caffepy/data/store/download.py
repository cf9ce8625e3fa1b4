"""Local copies of remote shards."""

import http.client
import string
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from caffepy import log
from caffepy.data.store.kept import kept_folder, store_folder
from caffepy.errors import UserError

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.5

_TIMEOUT_SECONDS = 60
_PASSING_STATUSES = (408, 425, 429)


class _Interrupted(Exception):
    """A failure that another attempt may not meet."""


def local_copy(url: str) -> Path:
    """Downloads on first use. A URL is taken to name the same bytes for good."""
    return kept_folder("downloads", url, None, lambda folder: _download(url, folder / "shard")) / "shard"


def _download(url: str, path: Path) -> None:
    shown = url.partition("?")[0]  # The query of a signed URL is a secret.
    log.info(f"Downloading {shown} to {store_folder()}, once")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with path.open("wb") as file:
                file.writelines(_pieces(url, shown))
            return
        except _Interrupted as problem:
            if attempt == ATTEMPTS:
                raise UserError(f"{shown}: {problem}, in {ATTEMPTS} attempts; check the server.") from None
            log.warning(f"{shown}: {problem}; trying again")
            time.sleep(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))


def _pieces(url: str, shown: str) -> Iterator[bytes]:
    try:
        quoted = urllib.parse.quote(url, safe=string.punctuation)
        with urllib.request.urlopen(quoted, timeout=_TIMEOUT_SECONDS) as response:
            while piece := response.read(1 << 20):
                yield piece
            if response.length:
                raise _Interrupted(f"the connection closed {response.length:,} bytes early")
    except urllib.error.HTTPError as error:
        if error.code < 500 and error.code not in _PASSING_STATUSES:
            raise UserError(
                f"{shown}: the server answers {error.code} {error.reason}; check the URL."
            ) from None
        raise _Interrupted(f"the server answers {error.code} {error.reason}") from None
    except (ValueError, http.client.InvalidURL):
        raise UserError(f"{shown}: not a valid URL; check it.") from None
    except (OSError, http.client.HTTPException) as error:
        raise _Interrupted(str(getattr(error, "reason", error))) from None
