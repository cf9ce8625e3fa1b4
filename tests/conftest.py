import pytest

from tests.support.training import write_images


@pytest.fixture(scope="session", autouse=True)
def private_data_folders(tmp_path_factory):
    """Keeps the tests' indexes and node caches out of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAFFEPY_STORE", str(tmp_path_factory.mktemp("store")))
        patch.setenv("CAFFEPY_CACHE_DIR", str(tmp_path_factory.mktemp("node_cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def gpus_only_when_asked_for(request):
    """Without this, a test that names no device would take a GPU on a machine that has one."""
    with pytest.MonkeyPatch.context() as patch:
        if not any(item.get_closest_marker("gpu") for item in request.session.items):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """An LMDB of small labelled images, which no test may change."""
    return write_images(tmp_path_factory.mktemp("images") / "lmdb")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    """Slow tests run only with --slow, and those that need a real GPU only with -m gpu."""
    asked = config.option.markexpr
    unwanted = {"gpu", "slow"} - {mark for mark in ("gpu", "slow") if mark in asked}
    if config.option.slow or "gpu" not in unwanted:
        unwanted.discard("slow")
    left_out = {item for item in items if any(map(item.get_closest_marker, unwanted))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
