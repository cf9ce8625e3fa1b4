"""What is kept about a source, when the source changes."""

import os
import socket
from pathlib import Path

import numpy as np
import pytest

from caffepy.data.cache.sample_cache import CacheSettings
from caffepy.data.loaders.cropping import Cropping
from caffepy.data.sources.dataset import Dataset
from caffepy.data.store import kept as store
from caffepy.errors import UserError
from tests.support.data import encoded, open_feed, random_images, read_all, take, write_dataset

OLD, NEW = (random_images(6, seed=seed) for seed in (1, 2))
LABELS = np.arange(6)
CACHE = CacheSettings("test")


@pytest.fixture(autouse=True)
def every_index_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "_SMALL", 0)


@pytest.mark.parametrize("backend", ["lmdb", "webdataset", "recordio", "hdf5"])
def test_a_source_that_is_replaced_under_a_job(backend):
    write_dataset("db", OLD, LABELS, backend)
    read_all("db")
    feed = open_feed("db", 6, cache=CACHE)
    assert feed.length == 6
    os.rename("db", "old")
    write_dataset("db", NEW, LABELS + 1, backend)
    for path in Path().glob("db*"):
        os.utime(path / "data.mdb" if path.is_dir() else path, (0, 0))

    with pytest.raises(UserError, match="db: it changed while in use"):
        take(feed, 1)
    np.testing.assert_array_equal(read_all("db", cache=CACHE)["image"], NEW)


def test_kept_labels_follow_an_edited_idx():
    write_dataset("a.rec", OLD, LABELS, "mxrecord")
    assert Dataset.open("a.rec").labels().tolist() == LABELS.tolist()
    Path("a.idx").write_text("".join(Path("a.idx").read_text().splitlines(keepends=True)[2:]))
    assert Dataset.open("a.rec").labels().tolist() == LABELS[2:].tolist()


def test_nodes_with_one_home_folder_keep_the_indexes_of_their_own_copies(monkeypatch):
    def keep(host, version):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return store.kept_folder("indexes", "/scratch/db", version, lambda folder: None)

    first, other = keep("a", 1), keep("b", 2)
    assert first.exists() and other.exists()
    assert keep("a", 3).exists() and other.exists() and not first.exists()


def test_cached_images_are_checked_as_fresh_ones_are():
    write_dataset("db", [encoded(OLD[0]), encoded(OLD[1, :7])], [0, 1])
    read_all("db", cache=CACHE, cropping=Cropping(4))
    with pytest.raises(UserError, match="it is 7 high and 10 wide"):
        read_all("db", cache=CACHE, cropping=Cropping(4, same_size=True))
