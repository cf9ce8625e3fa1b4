import pytest

from caffepy.program.passes import slice_batches
from tests.support.cuda.fixtures import anywhere  # noqa: F401
from tests.support.layers import cpu


@pytest.fixture
def as_for_a_gpu(monkeypatch):
    """The CPU also runs the passes that pay only on a GPU."""
    monkeypatch.setattr(type(cpu().target), "is_bandwidth_bound", True)


@pytest.fixture
def dropping(monkeypatch):
    """Even a tiny net drops activations."""
    monkeypatch.setattr(type(cpu().target), "kept_activations_bytes", 0)


@pytest.fixture
def slicing(monkeypatch, dropping):
    """A tiny net also runs slice by slice."""
    monkeypatch.setattr(type(cpu().target), "slice_bytes", 256)
    monkeypatch.setattr(slice_batches, "_FEWEST_SLICES", 1)
    monkeypatch.setattr(slice_batches, "_LARGEST_SLICE", 64)
    monkeypatch.setattr(slice_batches, "_TIMES_THE_WEIGHTS", 0)
