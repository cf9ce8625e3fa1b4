"""File work that may fail on some ranks only."""

from collections.abc import Callable
from typing import TypeVar

from caffepy.comm.ranks import World
from caffepy.errors import UserError

T = TypeVar("T")


def on_every_rank(world: World, work: Callable[[], T]) -> list[T]:
    """The result of each rank. If one of them fails, all raise its error, and so stay in step."""
    outcome: T | UserError
    try:
        outcome = work()
    except UserError as error:
        outcome = error
    results = []
    for result in world.allgather_object(outcome):
        if isinstance(result, UserError):
            raise result
        results.append(result)
    return results


def on_first_rank(world: World, work: Callable[[], T]) -> T:
    return on_every_rank(world, lambda: [work()] if world.rank == 0 else [])[0][0]
