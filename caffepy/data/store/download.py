"""Local copies of remote shards."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import urlsplit

from caffepy import logs
from caffepy.data.store.kept import forget, kept_folder, store_folder
from caffepy.errors import UserError
from caffepy.extras import require
from caffepy.urls import without_secrets

if TYPE_CHECKING:
    from requests import Response

# Named one by one, since others of fsspec's start programs or fill in templates.
OBJECT_STORES = ("s3", "gs", "az", "hf")
ATTEMPTS = 5
PAUSE_SECONDS = 0.5  # It doubles with each attempt.

_TIMEOUT_SECONDS = 60
_PASSING_STATUSES = (408, 425, 429, *range(500, 600))

# The library's note on a retry would show a signed URL in the log of a script.
logging.getLogger("urllib3.connectionpool").addFilter(lambda note: not str(note.msg).startswith("Retrying"))


def local_copy(url: str, looks_whole: Callable[[Path], bool]) -> Path:
    """Downloads on first use. A URL is taken to name the same bytes for good."""

    def fill(folder: Path) -> None:
        logs.info(f"Downloading {url} to {store_folder()}, once")
        download(url, folder / "shard", looks_whole)

    return kept_folder("downloads", url, None, fill) / "shard"


def discard_copy(url: str) -> None:
    forget("downloads", url, None)


def download(
    url: str,
    path: Path,
    looks_whole: Callable[[Path], bool] = lambda path: True,
    is_enough: Callable[[int], bool] = lambda nbytes: False,
    headers: dict[str, str] | None = None,
) -> None:
    """`looks_whole` judges a download whose length the server does not give. `is_enough` ends one early."""
    if url.partition(":")[0] in OBJECT_STORES:
        _from_object_store(url, path, is_enough)
    else:
        _from_web(url, path, looks_whole, is_enough, headers or {})


def download_start(url: str, path: Path, nbytes: int) -> None:
    """At least the first `nbytes`, if there are so many."""
    download(url, path, is_enough=lambda got: got >= nbytes, headers={"Range": f"bytes=0-{nbytes - 1}"})


def _copy(pieces: Iterable[bytes], file: BinaryIO, is_enough: Callable[[int], bool]) -> bool:
    """True if it ended early."""
    for piece in pieces:
        file.write(piece)
        if is_enough(file.tell()):
            return True
    return False


def _from_object_store(url: str, path: Path, is_enough: Callable[[int], bool]) -> None:
    if url != without_secrets(url) or "*" in url:
        raise UserError(f"{url}: give a plain address or a brace range, with credentials in the environment.")
    fsspec = require("fsspec", "remote")
    with path.open("wb") as file:
        try:
            with fsspec.open(url, expand=False) as remote:
                _copy(iter(lambda: remote.read(1 << 20), b""), file, is_enough)
        except ImportError as error:
            raise UserError(f"{url}: {error}. For S3, install caffepy with its extra [remote].") from None
        except Exception as error:  # Each store's library has exceptions of its own.
            if isinstance(error, OSError) and not shutil.disk_usage(path).free:
                raise
            raise UserError(
                f"{url}: {type(error).__name__}: {error}; check the address and the store's credentials."
            ) from None


def _from_web(
    url: str,
    path: Path,
    looks_whole: Callable[[Path], bool],
    is_enough: Callable[[int], bool],
    headers: dict[str, str],
) -> None:
    """The library repeats a request that fails. An answer that breaks off is taken up here."""
    from urllib3.exceptions import HTTPError

    version, furthest, attempts_left = "", 0, ATTEMPTS
    with path.open("wb") as file:
        while attempts_left:
            rest = {"Range": f"bytes={file.tell()}-", "If-Range": version} if version else headers
            with _request(url, rest) as response:
                version = _align(file, response, version)
                try:
                    if _copy(response.raw.stream(1 << 16, decode_content=False), file, is_enough):
                        return
                    file.flush()
                    if response.raw.length_remaining == 0 or response.raw.chunked or looks_whole(path):
                        return
                except HTTPError:
                    pass
            attempts_left = ATTEMPTS if file.tell() > furthest else attempts_left - 1
            furthest = max(furthest, file.tell())
            logs.warning(f"{url}: the connection closed early, at byte {file.tell():,}")
    raise UserError(f"{url}: the download got no further in {ATTEMPTS} attempts; check the server.")


def _align(file: BinaryIO, response: "Response", version: str) -> str:
    """Empties the file unless the answer goes on from its end, and gives the version to ask for next."""
    if response.status_code == 206 and version:
        return version
    file.seek(0)
    file.truncate()
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")


def _request(url: str, headers: dict[str, str]) -> "Response":
    import requests
    from urllib3 import Retry

    retry = Retry(
        ATTEMPTS - 1, backoff_factor=PAUSE_SECONDS, status_forcelist=_PASSING_STATUSES, raise_on_status=False
    )
    session = requests.Session()
    session.adapters = dict.fromkeys(session.adapters, requests.adapters.HTTPAdapter(max_retries=retry))
    headers = {**headers, "Accept-Encoding": "identity"}
    try:
        # A token is tied to its host, so that a stranger's prototxt cannot have it sent elsewhere.
        tokens = dict(entry.partition("=")[::2] for entry in os.environ.get("CAFFEPY_TOKENS", "").split())
        if token := tokens.get(urlsplit(url).hostname or ""):
            headers["Authorization"] = f"Bearer {token}"
        response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
    except ValueError:
        raise UserError(f"{url}: not a valid URL; check it, and percent-encode any password.") from None
    except requests.RequestException as error:  # Its text holds the URL's query.
        problem = type(error).__name__
        raise UserError(
            f"{url}: {problem}, in {ATTEMPTS} attempts; check the server and the network."
        ) from None
    if response.ok:
        return response
    response.close()
    answer = f"{url}: the server answers {response.status_code} {response.reason}"
    if response.status_code in _PASSING_STATUSES:
        raise UserError(f"{answer}, in {ATTEMPTS} attempts; check the server.")
    if response.status_code in (401, 403):
        raise UserError(
            f"{answer}; give a login in ~/.netrc, a token in CAFFEPY_TOKENS, or a newly signed URL."
        )
    raise UserError(f"{answer}; check the URL.")
