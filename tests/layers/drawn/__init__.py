"""Cases drawn at random from a seed, for the comparison with BVLC Caffe."""

import zlib
from dataclasses import replace

from tests.layers.drawn.dice import Dice
from tests.layers.drawn.graphs import draw_graph
from tests.layers.drawn.layers import DRAWS

KINDS = sorted([*DRAWS, "graph"])
RECORDED_ROUNDS = range(3)
_GRAPHS_A_ROUND = 6


def drawn_cases(rounds, kinds=KINDS):
    """A round is one configuration of each layer, and several graphs."""
    cases = []
    for kind in kinds:
        count = _GRAPHS_A_ROUND if kind == "graph" else 1
        for seed in range(rounds.start * count, rounds.stop * count):
            name = f"drawn {kind} {seed}"
            dice = Dice(zlib.crc32(name.encode()))
            cases.append(replace(draw_graph(dice) if kind == "graph" else DRAWS[kind](dice, kind), name=name))
    return cases
