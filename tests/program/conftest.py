import pytest

from tests.support.cuda.fixtures import anywhere  # noqa: F401
from tests.support.layers import cpu


@pytest.fixture
def as_for_a_gpu(monkeypatch):
    """The CPU also runs the passes that pay only on a GPU."""
    monkeypatch.setattr(type(cpu().target), "is_bandwidth_bound", True)
