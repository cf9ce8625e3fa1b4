import pytest

from caffepy.program import Job, Trace
from caffepy.program.dataflow import Dataflow
from caffepy.program.ops import Stage
from tests.support.layers import cpu


@pytest.fixture
def t():
    return Trace(Job(cpu().target))


def test_an_op_moves_only_between_what_it_reads_and_its_readers(t):
    x = t.full((4,), 1)
    t.full((4,), 2)
    y = t.scale(x, 2)
    t.full((4,), 3)
    t.scale(y, 2)
    flow = Dataflow(t.program())
    assert [to for to in range(5) if flow.can_move(2, to)] == [1, 2, 3]


def test_buffers_in_one_home_meet_only_where_their_bytes_do(t):
    whole = t.empty((8,))
    halves = [t.full((4,), 1), t.full((4,), 2)]
    for index, half in enumerate(halves):
        t.place(half, whole.narrow(0, 4 * index, 4))
    t.keep(whole)
    doubled = t.scale(whole, 2)
    flow = Dataflow(t.program())
    assert flow.writers(whole) == [0, 1] and flow.readers(halves[1]) == [2]
    assert flow.can_move(0, 1) and not flow.can_move(0, 2)
    assert flow.is_private(doubled) and not flow.is_private(halves[0])


@pytest.mark.parametrize(
    "wall",
    [
        lambda t: t.host(print),
        lambda t: setattr(t, "stage", Stage.BACKWARD),
        lambda t: setattr(t, "aside", True),
    ],
    ids=["python", "the end of forward", "aside"],
)
def test_no_op_moves_across(t, wall):
    t.full((4,), 1)
    wall(t)
    t.full((4,), 2)
    assert not Dataflow(t.program()).can_move(0, len(t.ops) - 1)
