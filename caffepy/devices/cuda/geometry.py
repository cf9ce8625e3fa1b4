"""Grids and blocks for the skeletons in native/skeletons.h. They depend on shapes alone, as sums then do."""

from dataclasses import dataclass

from caffepy.program.dtypes import real_of
from caffepy.program.ops import Kernel

_BLOCK = 256
_WARP = 32
_LARGEST_TEAM = 512
_RESIDENT_THREADS = 1 << 18  # about what a large GPU holds at once
_MOST_ROWS_EACH = 8
_LONGEST_X, _LONGEST_Y = 2**31 - 1, 2**16 - 1
# Rows kernels whose row is one `team.each`, so that many blocks can share it.
_DIVISIBLE_ROWS = {"copy_strided"}


@dataclass(frozen=True)
class Geometry:
    grid: tuple[int, int]
    block: tuple[int, int]


def geometry(op: Kernel) -> Geometry:
    lanes = 1 if op.signature.by_element else 16 // op.dtype.itemsize
    if op.signature.skeleton == "Map":
        blocks = _ceil(_chunks(int(op.arguments["count"]), lanes), _BLOCK)
        return Geometry((min(blocks, _LONGEST_X), 1), (_BLOCK, 1))
    rows, chunks = int(op.arguments["rows"]), _chunks(int(op.arguments["cols"]), lanes)
    if op.signature.skeleton == "Sums":
        return _sums(rows, chunks)
    if op.signature.skeleton == "Rows":
        return _teams(rows, chunks, op.name in _DIVISIBLE_ROWS)
    width = min(_tile_width(chunks, _BLOCK), _BLOCK)
    height = _BLOCK // width
    # A thread loads its columns' values once for all its rows, but there must be threads enough to go round.
    rows_each = min(_ceil(rows * chunks, 2 * _RESIDENT_THREADS), _MOST_ROWS_EACH)
    grid = (min(_ceil(rows, height * rows_each), _LONGEST_X), min(_ceil(chunks, width), _LONGEST_Y))
    return Geometry(grid, (width, height))


def totals_geometry(op: Kernel, slices: int) -> Geometry:
    """For the second launch of a Sums kernel."""
    cols = int(op.arguments["cols"])
    width = max(1, min(cols, max(4, _BLOCK // slices)))
    return Geometry((min(_ceil(cols, width), _LONGEST_X), 1), (width, min(slices, _BLOCK // width)))


def sums_workspace(op: Kernel) -> int:
    return geometry(op).grid[1] * op.signature.sums * int(op.arguments["cols"]) * real_of(op.dtype).itemsize


def _sums(rows: int, chunks: int) -> Geometry:
    width = _tile_width(chunks, max(_WARP, _BLOCK // max(rows, 1)))
    height = max(1, min(rows, _BLOCK // width))
    tiles = _ceil(chunks, width)
    slices = min(_ceil(rows, 8 * height), _ceil(_RESIDENT_THREADS // _BLOCK, tiles))
    return Geometry((min(tiles, _LONGEST_X), slices), (width, height))


def _teams(rows: int, chunks: int, divisible: bool) -> Geometry:
    team = min(1 << (chunks - 1).bit_length(), _LARGEST_TEAM)
    # Small teams meet more cheaply, if there are rows enough to fill the GPU with them.
    while team > _WARP and rows * team > _RESIDENT_THREADS and chunks < 16 * team:
        team //= 2
    height = min(rows, _BLOCK // team) if team <= _WARP else 1
    parts = min(_ceil(chunks, 4 * team), _ceil(8 * _RESIDENT_THREADS, rows * team)) if divisible else 1
    return Geometry((min(_ceil(rows, height), _LONGEST_X), parts), (team, height))


def _tile_width(chunks: int, widest: int) -> int:
    """Tiles of equal width, so that the last is not left nearly empty."""
    return _ceil(chunks, _ceil(chunks, widest))


def _chunks(elements: int, lanes: int) -> int:
    return max(1, sum(divmod(elements, lanes)))


def _ceil(a: int, b: int) -> int:
    return max(1, -(-a // b))
