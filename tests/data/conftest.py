import pytest


@pytest.fixture(autouse=True)
def own_store_and_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("kept")
    monkeypatch.setenv("CAFFEPY_STORE", str(folder / "store"))
    monkeypatch.setenv("CAFFEPY_CACHE_DIR", str(folder / "memory"))
