"""A shard index: a JSON file that lists shards with their counts, as WebDataset's `wids` writes it.

Ours has the same form, so `wids` reads it too. What it adds lies under one key, with a version of its own.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

from caffepy.data.sources.paths import MAX_SHARDS, check_scheme
from caffepy.data.store.download import download
from caffepy.errors import UserError
from caffepy.files import MissingFile, on_disk, read_text, too_large
from caffepy.urls import is_url, without_secrets

FILE_NAME = "index.json"
VERSION = 1
MAX_BYTES = 64 << 20

_WIDS_VERSION = 1
_OUR_KEY = "caffepy"
_MOST_SAMPLES, _MOST_SHARD_BYTES = 2**31 - 1, 2**46


class Entry(NamedTuple):
    address: str  # a path or a URL
    samples: int
    nbytes: int | None
    checksum: str  # It tells versions apart, and is not verified.


class ShardIndex(NamedTuple):
    name: str
    entries: list[Entry]
    sample_shape: tuple[int, ...] | None  # (channels, height, width) of bytes with one label


def is_shard_index(name: str) -> bool:
    return without_secrets(name).endswith(".json")


def write_shard_index(
    folder: Path, counts: Iterable[tuple[Path, int]], sample_shape: tuple[int, ...] | None
) -> None:
    shards = [
        {"url": path.name, "nsamples": count, "filesize": path.stat().st_size, "md5sum": _md5sum(path)}
        for path, count in counts
    ]
    index = {
        "__kind__": "wids-shard-index-v1",
        "wids_version": _WIDS_VERSION,
        _OUR_KEY: {"version": VERSION, "sample_shape": sample_shape},
        "shardlist": shards,
    }
    (folder / FILE_NAME).write_text(json.dumps(index, indent=1) + "\n")


def read_shard_index(address: str) -> ShardIndex:
    try:
        text = _fetched_text(address) if is_url(address) else read_text(address, MAX_BYTES)
        index = json.loads(text, parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{address}: not a shard index, since it is not JSON ({error}); repair it.") from None
    if not isinstance(index, dict) or "wids_version" not in index:
        raise UserError(f"{address}: not a shard index, since it has no wids_version; check the source.")
    ours = index.get(_OUR_KEY, {"version": VERSION})
    _check_version(address, "wids_version", index["wids_version"], _WIDS_VERSION)
    _check_version(address, "version", ours.get("version") if isinstance(ours, dict) else None, VERSION)
    if index.get("datasets"):
        raise UserError(f"{address}: it nests other indexes as 'datasets'; join them with ',' in the source.")
    shards, base, shape = index.get("shardlist"), index.get("base"), ours.get("sample_shape")
    if not isinstance(shards, list) or not 0 < len(shards) <= MAX_SHARDS:
        raise UserError(f"{address}: its shardlist must list from 1 to {MAX_SHARDS:,} shards; repair it.")
    if base and not _is_address(base):
        raise UserError(f"{address}: its base is neither a folder nor a URL; repair it.")
    if shape is not None and not _is_shape(shape):
        raise UserError(f"{address}: its sample_shape is not three whole numbers above 0; repair it.")
    start = _resolved(base.removesuffix("/") + "/", address) if base else address
    entries = [_entry(shard, f"{address}, shard {n}", start) for n, shard in enumerate(shards, 1)]
    return ShardIndex(without_secrets(address), entries, shape and tuple(shape))


def _md5sum(path: Path) -> str:
    """A set that is converted again, with other labels, often has shards of the same names and sizes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _number(text: str) -> int | float:
    """Tools that have only floats write a count as 10000.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _check_version(address: str, key: str, found: object, known: int) -> None:
    if found != known:
        remedy = "upgrade caffepy" if isinstance(found, int) and found > known else "repair it"
        raise UserError(
            f"{address}: its {key} is {found!r:.40}, and only the number {known} is read; {remedy}."
        )


def _fetched_text(url: str) -> str:
    """Fetched anew by each run, so that a repaired index is seen."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, FILE_NAME)
        try:
            download(url, path, is_enough=lambda nbytes: nbytes > MAX_BYTES)
        except UserError as error:
            raise MissingFile(str(error)) from None
        if path.stat().st_size > MAX_BYTES:
            raise too_large(url, MAX_BYTES)
        return read_text(path)


def _entry(shard: Any, place: str, start: str) -> Entry:
    if not (isinstance(shard, dict) and _is_address(shard.get("url"))):
        raise UserError(f"{place}: it has no url; give a file's name or a URL.")
    count, nbytes = shard.get("nsamples"), shard.get("filesize")
    if not _is_whole(count, 0, _MOST_SAMPLES):
        raise UserError(f"{place}: nsamples must be a whole number from 0 to {_MOST_SAMPLES:,}; repair it.")
    if nbytes is not None and not _is_whole(nbytes, 0, _MOST_SHARD_BYTES):
        raise UserError(f"{place}: filesize must be a number of bytes; repair it.")
    address = _resolved(shard["url"], start)
    check_scheme(address if is_url(address) else shard["url"])
    return Entry(address, shard["nsamples"], nbytes, str(shard.get("md5sum", "")))


def _resolved(address: str, start: str) -> str:
    """An address that is relative to the folder of `start`. A remote index never names a local file."""
    if is_url(address):
        return address
    if not is_url(start):
        return on_disk(os.path.join(os.path.dirname(start), address))
    scheme, _, rest = start.partition(":")  # `urljoin` knows the web's schemes alone.
    relative = address if address.startswith("/") else f"./{address}"
    try:
        return scheme + urljoin(f"http:{rest}", relative).removeprefix("http")
    except ValueError:
        raise UserError(
            f"{start}: '{address}' does not make a valid URL with it; repair the index."
        ) from None


def _is_address(value: object) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _is_shape(value: object) -> bool:
    return isinstance(value, list) and len(value) == 3 and all(_is_whole(size, 1, 2**27) for size in value)


def _is_whole(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most
