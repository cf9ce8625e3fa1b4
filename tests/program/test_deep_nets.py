"""A layer costs as much to trace, rewrite and plan in a deep net as in a shallow one."""

import cProfile
import pstats

import numpy as np
import pytest

from caffepy.devices import DeviceRequest, planning_target
from caffepy.diagnose.dry_run import DryRun
from caffepy.program import Precision, packing
from caffepy.schema import parse_solver
from tests.support.layers import layer


def blocks(depth):
    source = "dummy_data_param { shape { dim: [2, 8] } shape { dim: 2 } }"
    text = [layer("DummyData", source, "", "x0 label")]
    for n in range(depth):
        text.append(
            layer("InnerProduct", "inner_product_param { num_output: 8 }", f"x{n}", f"y{n}", f"fc{n}")
        )
        text += [layer(kind, "", f"y{n}", f"y{n}", f"{kind}{n}") for kind in ("BatchNorm", "Scale")]
        text.append(layer("Eltwise", "", f"x{n} y{n}", f"x{n + 1}", f"sum{n}"))
        text.append(layer("ReLU", "", f"x{n + 1}", f"x{n + 1}", f"relu{n}"))
    return "".join(text) + layer("SoftmaxWithLoss", "", f"x{depth} label", "loss")


def calls_to_plan(depth, ranks):
    solver = parse_solver(f"net_param {{ {blocks(depth)} }} momentum: 0.9")
    target = planning_target(DeviceRequest("gpu", precision=Precision.BF16))
    with cProfile.Profile() as profile:
        assert DryRun(solver, target, ranks).footprint().peak
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_calls_made_grow_with_the_depth_and_no_faster(ranks):
    calls_to_plan(1, ranks)  # imports, and reads the kernels
    shallow, middling, deep = (calls_to_plan(depth, ranks) for depth in (10, 40, 130))
    assert (deep - middling) / 90 < 1.1 * (middling - shallow) / 30


def test_searching_blocks_in_chunks_gives_the_same_packing(monkeypatch):
    random = np.random.default_rng(0)
    draws = zip(
        random.integers(1, 4, 300), random.integers(0, 200, 300), random.geometric(0.05, 300), strict=True
    )
    blocks = [packing.Block(256 * int(size), int(at), int(at + length), {}) for size, at, length in draws]
    at_once = packing.pack(blocks), [block.offset for block in blocks]
    monkeypatch.setattr(packing, "_CHUNK", 8)
    assert (packing.pack(blocks), [block.offset for block in blocks]) == at_once
