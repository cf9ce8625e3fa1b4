"""Fixtures that give a test a CUDA device: under the stand-ins, or on hardware with `pytest -m gpu`."""

import contextlib
import importlib.util

import pytest

from caffepy.devices import DeviceRequest, open_device
from caffepy.devices.cuda import cache, engines, fusion
from caffepy.program import Precision
from tests.support.cuda import stand_ins
from tests.support.cuda.machine import Machine

needs_wheels = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("cupy", "nvidia"))),
    reason="needs NVIDIA's wheels: the cuda13 extra",
)

# The reversed order also goes without cuDNN, so that both ways to convolve are run.
_PLACES = {
    "stand-ins": stand_ins,
    "stand-ins reversed": lambda: stand_ins(reverse=True, cudnn=False),
    "hardware": contextlib.nullcontext,
}


@pytest.fixture(params=["stand-ins", "stand-ins reversed", pytest.param("hardware", marks=pytest.mark.gpu)])
def anywhere(request):
    with _PLACES[request.param]():
        yield


@pytest.fixture
def machine():
    """Stand-ins that no other test has used."""
    with stand_ins(Machine()) as fresh:
        yield fresh


@pytest.fixture
def no_earlier_choices(tmp_path, monkeypatch):
    def cached_in_test(key, suffix, make):
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path))
            return cache.cached(key, suffix, make)

    for module in (engines, fusion):
        monkeypatch.setattr(module, "cached", cached_in_test)


def gpu(precision=Precision.FP32, **fields):
    return open_device(DeviceRequest("gpu", precision=precision, **fields))
