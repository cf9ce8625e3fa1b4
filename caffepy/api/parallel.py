"""pycaffe's calls for several GPUs. Here mpirun starts the ranks, so these can only confirm what it did."""

from typing import Any, NoReturn

from caffepy import comm
from caffepy.errors import UserError

_REMEDY = (
    "start the script with `mpirun -np N python SCRIPT` and make one solver in each process; "
    "their gradients are then averaged"
)


def has_nccl() -> bool:
    """Whether the class `NCCL` can be used. Ranks under mpirun use the library without it."""
    return False


class NCCL:
    def __init__(self, *arguments: Any) -> None:
        self.new_uid()

    @staticmethod
    def new_uid() -> NoReturn:
        raise UserError(f"caffe.NCCL cannot be used; remove it, {_REMEDY}")


def set_solver_count(count: int) -> None:
    if count != (ranks := comm.world().size):
        raise UserError(f"set_solver_count({count}): this job has {ranks} rank(s); {_REMEDY}")


def set_solver_rank(rank: int) -> None:
    if rank != (own := comm.world().rank):
        raise UserError(f"set_solver_rank({rank}): this process is rank {own}; {_REMEDY}")


def set_multiprocess(is_multiprocess: bool) -> None:
    if not is_multiprocess and comm.world().size > 1:
        raise UserError("set_multiprocess(False): each rank is a process of its own; remove the call")
