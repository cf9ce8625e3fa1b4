"""What tracing needs to know of the machine and the job. Nothing here touches hardware."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf
from typing import ClassVar, NamedTuple

from caffepy.program.dtypes import INT64, Precision
from caffepy.program.error_sites import ErrorSites
from caffepy.program.ops import Op, Product
from caffepy.program.tensor import Role, Tensor


class PreparedLayout(NamedTuple):
    nbytes: int
    form: Hashable  # products of the same weights can share their prepared copy if they agree in this


@dataclass(frozen=True)
class Target(ABC):
    """A kind of device, described well enough to plan for one that is absent."""

    kind: ClassVar[str]
    is_bandwidth_bound: ClassVar[bool] = False  # moving fewer bytes is worth some arithmetic or memory
    finishes_products: ClassVar[bool] = False  # a product can apply an activation as it stores its result
    tile_bytes: ClassVar[int]  # of one tile, where a large tensor is made and used a tile at a time
    kept_tiles_bytes: ClassVar[int]  # of such tiles, to keep for backward and not compute again
    merged_elements: ClassVar[int]  # the most that one launch over many small tensors takes
    slice_bytes: ClassVar[int] = 0  # of a tensor, for ops that take a slice at a time; 0 if none do
    kept_activations_bytes: ClassVar[float] = (
        inf  # beyond this, those that are cheap to make again are dropped
    )
    has_side_stream: ClassVar[bool] = False  # on which ops marked `aside` run beside the others
    has_own_memory: ClassVar[bool] = False  # apart from the host's, so that unified memory can extend it

    precision: Precision

    @property
    def product_multiple(self) -> int:
        """Matrix products are fastest if their sizes are multiples of this."""
        return 1

    def prepared_layout(self, op: Product) -> PreparedLayout | None:
        """If the product would run faster from a copy of its weights that is made beforehand."""
        return None

    def shares_evenly(self, tasks: int) -> bool:
        """Whether so many equal tasks, each on one thread, keep the device busy."""
        return True

    @abstractmethod
    def workspace(self, op: Op) -> int:
        """Bytes of scratch memory that the op needs."""


def _words(name: str) -> Tensor:
    return Tensor.allocate(name, (3,), INT64, Role.SOLVER_STATE)


@dataclass(eq=False)
class Job:
    """One rank's view of a run, shared by all its nets and programs."""

    target: Target
    rank: int = 0
    ranks: int = 1
    seed: int = 0
    dry: bool = False  # traced and planned, never run
    rounds_sample_rates: bool = False  # to 1/n, in a run that began under version 0.1.0
    # (seed, forward passes so far, iteration), written before each pass.
    clock: Tensor = field(default_factory=lambda: _words("clock"))
    # (site, value, index) of the first failure; the site is a number in error_sites.
    errors: Tensor = field(default_factory=lambda: _words("errors"))
    error_sites: ErrorSites = field(default_factory=ErrorSites)
    warned: set[str] = field(default_factory=set)  # so that a layer which is traced again stays quiet


def purpose_key(purpose: str) -> int:
    """Separates the random streams of one seed."""
    return zlib.crc32(purpose.encode())
