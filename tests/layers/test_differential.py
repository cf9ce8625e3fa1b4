"""Random layers and nets beside BVLC Caffe: a few against its recorded results, and more against itself."""

import os
import subprocess

import numpy as np
import pytest

import caffepy
from caffepy.layer_types import layer_classes
from tests.layers.drawn import KINDS, RECORDED_ROUNDS, drawn_cases
from tests.layers.record import RECORDED
from tests.support.bvlc import caffe_results, results_of
from tests.support.layers import Harness, assert_close, cpu
from tests.support.paths import BVLC_CAFFE, needs_caffe

LIVE_ROUNDS = range(RECORDED_ROUNDS.stop, int(os.environ.get("CAFFEPY_DIFFERENTIAL_ROUNDS", 15)))
FED_BY_THE_HOST = {"Data", "DummyData", "HDF5Data", "HDF5Output", "ImageData", "Input", "MemoryData"}
FED_BY_THE_HOST |= {"Python", "WindowData"}


@pytest.fixture(scope="module")
def recorded():
    return dict(np.load(RECORDED / "drawn.npz"))


@pytest.fixture(scope="module")
def live():
    return caffe_results(drawn_cases(LIVE_ROUNDS))


def without_noise(theirs, ours):
    """A bias that a later BatchNorm cancels has a gradient of zero, for which both give rounding errors."""

    def is_noise(name):
        return name in ours and all(np.abs(side[name]).max() < 5e-5 for side in (theirs, ours))

    return {name: value for name, value in theirs.items() if not ("gradient" in name and is_noise(name))}


def compare(cases, expected, run=lambda case: Harness(case, cpu()).run()):
    for case in cases:
        try:
            ours = run(case)
            assert_close(ours, without_noise(results_of(case, expected), ours), 1e-4)
        except AssertionError as error:
            raise AssertionError(f"{case.name}:\n{case.prototxt}{error}") from None


@pytest.mark.parametrize("kind", KINDS)
def test_drawn_cases_match_recorded_caffe(kind, recorded):
    compare(drawn_cases(RECORDED_ROUNDS, [kind]), recorded)


def through_pycaffe(case, path):
    path.write_text(case.prototxt)
    net, values = caffepy.Net(path, case.phase), Harness(case, cpu()).values()

    def blob(name):
        kind, _, own_name = name.partition(" ")
        layer, _, position = own_name.rpartition("/")
        return net.params[layer][int(position)] if kind == "blob" else net.blobs[own_name]

    given = [name for name in values if not name.startswith("seed ")]
    for name in given:
        blob(name).data[...] = values[name]
    results = {f"top {name}": top.copy() for name, top in net.forward().items()}
    results |= {name: blob(name).data.copy() for name in given}
    if case.has_backward:
        for name in values.keys() - given:
            blob(name).diff[...] = values[name]
        net.backward()
    return results | {f"gradient of {name}": blob(name).diff for name in given}


@pytest.mark.parametrize("kind", KINDS)
def test_pycaffe_gives_the_same(kind, recorded, tmp_path):
    compare(
        drawn_cases(RECORDED_ROUNDS, [kind]), recorded, lambda case: through_pycaffe(case, tmp_path / "net")
    )


@needs_caffe
@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_drawn_cases_match_caffe(kind, live):
    compare(drawn_cases(LIVE_ROUNDS, [kind]), live)


@needs_caffe
def test_every_layer_of_caffe_is_here_and_is_drawn():
    command = [BVLC_CAFFE / "bin" / "python", "-I", "-c", "import caffe; print(*caffe.layer_type_list())"]
    theirs = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert theirs <= layer_classes().keys()
    assert theirs - FED_BY_THE_HOST == set(KINDS) - {"graph"}
