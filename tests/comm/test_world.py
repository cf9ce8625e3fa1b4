import time

import numpy as np
import pytest

from caffepy import comm
from caffepy.comm.cores import fair_share
from caffepy.errors import UserError
from tests.support.mpi import run_ranks


def terms(rank, count):
    return np.random.default_rng(rank).integers(-99, 99, count).astype(np.float32)


def exchange():
    world = comm.world()
    seen = {"place": (world.node, world.local_rank, world.local_size, world.nodes)}
    seen["objects"] = world.broadcast_object(world.rank, root=1), world.allgather_object(world.rank)
    for op in ("sum", "max", "min"):
        array = np.full((2, 1), world.rank + 1)
        world.allreduce(array, op)
        seen[op] = array.tolist()
    array = terms(world.rank, 100_000)
    world.broadcast(array)
    seen["broadcast"] = np.array_equal(array, terms(0, 100_000))

    world.barrier()
    start = time.process_time()
    if world.rank == 0:
        time.sleep(0.4)
    world.barrier()
    seen["busy"] = time.process_time() - start
    return seen


@pytest.mark.parametrize("nodes", [(3,), (2, 2), (1, 3)], ids=str)
def test_ranks_exchange_values_on_any_layout_of_nodes(nodes):
    size = sum(nodes)
    results = run_ranks(nodes, exchange)
    places = [(node, k, count, len(nodes)) for node, count in enumerate(nodes) for k in range(count)]
    assert [seen["place"] for seen in results] == places
    for seen in results:
        assert seen["objects"] == (1, list(range(size)))
        assert seen["sum"] == [[size * (size + 1) // 2]] * 2
        assert (seen["max"], seen["min"]) == ([[size]] * 2, [[1]] * 2)
        assert seen["broadcast"]
        assert seen["busy"] < 0.15, "a waiting rank must sleep"


def test_ranks_divide_the_cores_they_share_and_keep_those_they_are_bound_to():
    everything, left, right = frozenset(range(12)), frozenset(range(6)), frozenset(range(6, 12))
    assert fair_share(everything, [everything] * 3) == 4
    assert fair_share(left, [left, right]) == 6
    assert fair_share(left, [left, left, right]) == 3
    assert fair_share(everything, [everything] * 20) == 1
    assert fair_share(everything, [everything] * 2, quota=4.0) == 2


def test_omp_num_threads_overrides(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7,1")
    assert comm.World().threads() == 7
    monkeypatch.setenv("OMP_THREAD_LIMIT", "3")
    assert comm.World().threads() == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    with pytest.raises(UserError, match="OMP_NUM_THREADS"):
        comm.World().threads()
