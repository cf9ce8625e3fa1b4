"""Allocations, and arrays over the addresses that a library is given."""

import ctypes
import mmap
from dataclasses import dataclass

import numpy as np


@dataclass
class Block:
    kind: str  # device, managed or pinned
    address: int
    nbytes: int
    pages: np.ndarray


class Memory:
    def __init__(self):
        self.blocks = {}

    def allocate(self, kind, nbytes):
        assert nbytes > 0
        pages = np.frombuffer(mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.uint8)
        pages[: 1 << 18] = 0xFF  # NaN in every float type
        self.blocks[pages.ctypes.data] = Block(kind, pages.ctypes.data, nbytes, pages)
        return pages.ctypes.data

    def used(self):
        return sum(block.nbytes for block in list(self.blocks.values()) if block.kind == "device")

    def kind(self, address, nbytes):
        for block in list(self.blocks.values()):
            if block.address <= address < block.address + block.nbytes:
                assert address + nbytes <= block.address + block.nbytes, (
                    "access past the end of an allocation"
                )
                return block.kind
        return "pageable"

    def array(self, address, dtype, shape, strides=None):
        """Memory of the GPU. Strides count elements."""
        size = np.dtype(dtype).itemsize
        strides = strides or [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        nbytes = size * (1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)))
        assert address % size == 0, "misaligned address"
        assert self.kind(address, nbytes) in ("device", "managed"), "not an address on the GPU"
        raw = (ctypes.c_char * nbytes).from_address(address)
        return np.ndarray(shape, dtype, raw, strides=[stride * size for stride in strides])


def as_tf32(values):
    """Rounded to the ten bits of mantissa that tensor cores keep."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x1000) & 0xFFFFE000).view(np.float32)
