"""Caffemodels, solver states and mean files. Blob values never pass through protobuf objects."""

from caffepy.weights.payload import Payload
from caffepy.weights.reading import StoredState, read_blob, read_state, read_weights
from caffepy.weights.stored import DamagedFile, StoredBlob
from caffepy.weights.writing import write_blob, write_caffemodel

__all__ = [
    "DamagedFile",
    "Payload",
    "StoredBlob",
    "StoredState",
    "read_blob",
    "read_state",
    "read_weights",
    "write_blob",
    "write_caffemodel",
]
