"""The files in which MNIST and CIFAR-10 are published."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from caffepy.data.samples import Array, Sample
from caffepy.data.sources.base import Choices, Shard
from caffepy.errors import UserError
from caffepy.files import open_input

MAX_IDX_BYTES = 16 << 30

_CIFAR_RECORD = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])


class ArrayShard(Shard):
    """Images as (N, height, width, channels), in memory."""

    def __init__(self, name: str, images: Array, labels: Array) -> None:
        super().__init__(name, Path(name), Choices())
        self._images, self._labels = images, labels

    def __len__(self) -> int:
        return len(self._labels)

    def read(self, index: int) -> Sample:
        return Sample(self._images[index], self._labels.item(index))

    def place(self, index: int) -> str:
        return f"{self.name}, image {index}"


def read_mnist(images_path: str, labels_path: str) -> ArrayShard:
    images, labels = _read_idx(images_path, 3, "images"), _read_idx(labels_path, 1, "labels")
    if len(images) != len(labels):
        raise UserError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels; "
            "give two files of one set."
        )
    return ArrayShard(images_path, images[..., None], labels)


def read_cifar(folder: str, names: list[str]) -> ArrayShard:
    parts = []
    for path in (Path(folder, name) for name in names):
        with open_input(path) as file:
            size = os.fstat(file.fileno()).st_size
            if not size or size % _CIFAR_RECORD.itemsize:
                raise UserError(f"{path}: not whole CIFAR-10 records; download the binary version again.")
            parts.append(np.fromfile(file, _CIFAR_RECORD))
    records = np.concatenate(parts)
    return ArrayShard(folder, records["image"].transpose(0, 2, 3, 1), records["label"])


def _read_idx(path: str, axes: int, kind: str) -> Array:
    with open_input(path) as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.read(2) == b"\x1f\x8b" else stored
        stored.seek(0)
        try:
            if file.read(4) != bytes([0, 0, 8, axes]):
                raise UserError(
                    f"{path}: not an MNIST file of {kind}; give the images first, then the labels."
                )
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            if not 0 < (size := math.prod(shape)) <= MAX_IDX_BYTES:
                raise UserError(
                    f"{path}: its header claims {size:,} bytes, and the limit is 16 GiB; check it."
                )
            data = bytearray()
            while len(data) <= size and (piece := file.read(1 << 24)):
                data += piece
            return np.frombuffer(data, np.uint8, size).reshape(shape)
        except (EOFError, zlib.error, gzip.BadGzipFile, struct.error, ValueError):
            raise UserError(f"{path}: cut short or damaged; download it again.") from None
