"""Opens caffemodels, solver states and mean files, whichever format they are in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from caffepy.errors import UserError
from caffepy.files import StrPath, on_disk
from caffepy.hdf5_files import is_hdf5
from caffepy.schema import pb
from caffepy.weights import decoding, hdf5
from caffepy.weights.stored import Array, DamagedFile, StoredBlob, map_file
from caffepy.weights.wire import Buffer, Malformed

# What people pass by mistake, by its first bytes.
_OTHER_FILES = {
    b"version https://git-lfs": "it is a Git LFS pointer; run 'git lfs pull'",
    b"<!doctype": "it is a web page; download it again",
    b"<html": "it is a web page; download it again",
    b"pk\x03\x04": "it is a zip archive or a PyTorch file; unpack or convert it",
    b"\x1f\x8b": "it is compressed with gzip; unpack it",
    b"\x93numpy": "it is a NumPy .npy file; convert it",
}
# Field 1 as a number, where a net has its name, and then a producer, a graph or a file's name.
_NUMBER_THEN_BYTES = re.compile(rb"\x08[\x80-\xff]*[\x00-\x7f][\x12\x1a\x22\x32\x3a]")


class StoredState(NamedTuple):
    header: pb.SolverState  # everything but the history
    history: list[StoredBlob]


def read_weights(path: StrPath) -> dict[str, list[StoredBlob]]:
    """The blobs of each layer that has some, from a caffemodel of any Caffe or fork."""
    if str(path).endswith((".solverstate", ".solverstate.h5")):
        raise UserError(f"{path}: this is a solver state; name the .caffemodel, or resume with --snapshot.")
    with _opened(path, "caffemodel") as buffer:
        if is_hdf5(buffer):
            return hdf5.read_layers(path)
        return decoding.decode_layers(buffer, _folder(path))


def read_state(path: StrPath) -> StoredState:
    with _opened(path, "solver state") as buffer:
        if is_hdf5(buffer):
            return StoredState(*hdf5.read_state(path))
        state = StoredState(*decoding.decode_state(buffer, _folder(path)))
        if not state.header.HasField("iter") or state.header.iter < 0:
            raise Malformed("it holds no iteration number")
        if not isinstance(state.header.learned_net, str):
            raise Malformed("the name of its weights is not UTF-8")
        return state


def read_blob(path: StrPath) -> Array:
    """The array in a BlobProto file, such as a mean image."""
    with _opened(path, "binaryproto file") as buffer:
        return decoding.decode_blob(buffer, 0, len(buffer), _folder(path)).read()


def _folder(path: StrPath) -> Path:
    """Where companions are: beside the file itself, not beside a link to it."""
    return Path(on_disk(str(path))).resolve().parent


@contextmanager
def _opened(path: StrPath, kind: str) -> Iterator[Buffer]:
    buffer = map_file(path)
    try:
        if not len(buffer):
            raise Malformed("it is empty")
        yield buffer
    except (Malformed, DecodeError, UnicodeDecodeError) as error:
        reason = _mistaken_file(buffer[:256], kind) or f"{error}; check the path, or copy the file again"
        raise DamagedFile(f"{path}: not a readable {kind}: {reason}.") from None


def _mistaken_file(start: bytes, kind: str) -> str | None:
    for signature, reason in _OTHER_FILES.items():
        if start.lstrip().lower().startswith(signature):
            return reason
    if kind == "caffemodel" and _NUMBER_THEN_BYTES.match(start):
        return "it seems to be an ONNX model or a solver state; give the .caffemodel instead"
    if start.isascii() and "".join(start.decode().split()).isprintable() and start.strip():
        return "it is text, such as a prototxt; check the order of the arguments"
    return None
