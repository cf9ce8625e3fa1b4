import pytest

from tests.support.training import write_images


@pytest.fixture(scope="package")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images") / "lmdb")
