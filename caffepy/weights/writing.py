"""Writes caffemodels and mean files from one process."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from caffepy.errors import UserError
from caffepy.files import StrPath, draft_folder, publish
from caffepy.schema import pb
from caffepy.weights import encoding, hdf5
from caffepy.weights.payload import Payload, fill_gaps
from caffepy.weights.stored import Array


def write_caffemodel(
    path: StrPath,
    net: pb.NetParameter,
    blobs: Mapping[str, Sequence[Array | Payload]],
    as_hdf5: bool = False,
) -> None:
    """Writes the layers of `net`, each with the blobs listed under its name."""
    payloads = {
        name: [blob if isinstance(blob, Payload) else Payload.of(blob) for blob in layer]
        for name, layer in blobs.items()
    }
    target = _resolved(path)
    with draft_folder(target) as folder:
        gaps = (hdf5 if as_hdf5 else encoding).lay_out_caffemodel(folder / target.name, net, payloads)
        fill_gaps(folder, gaps, [payload for layer in payloads.values() for payload in layer])
        publish_with_companions(folder, target)


def write_blob(path: StrPath, array: Array) -> None:
    """Writes a BlobProto file, such as a mean image."""
    payload, target = Payload.of(array), _resolved(path)
    with draft_folder(target) as folder:
        fill_gaps(folder, encoding.lay_out_blob(folder / target.name, payload), [payload])
        publish_with_companions(folder, target)


def publish_with_companions(folder: Path, target: Path) -> None:
    """Moves a file from `folder` to `target`, after its companions."""
    for draft in [*companions_in(folder).get(target.name, ()), folder / target.name]:
        publish(draft, target.with_name(draft.name))


def companions_in(folder: Path) -> dict[str, list[Path]]:
    """By the name of the file that they belong to."""
    companions: dict[str, list[Path]] = {}
    for name in os.listdir(folder):
        if match := re.fullmatch(r"(?s)(.+)\.\d+(\.diff)?\.npy", name):
            companions.setdefault(match[1], []).append(folder / name)
    return companions


def _resolved(path: StrPath) -> Path:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"{path}: this is a folder or a device; name a file to write.")
    return Path(path).resolve() if os.path.islink(path) else Path(path)
