import gc
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import lmdb
import numpy as np
import pytest

from caffepy import host_memory
from caffepy.data.cache import databases, sample_cache
from caffepy.data.cache.sample_cache import CacheSettings
from caffepy.data.images import Decoding
from caffepy.data.loaders.cropping import Cropping
from caffepy.data.sources.dataset import Dataset
from tests.support.cli import refused, run, spawn
from tests.support.data import (
    encoded,
    open_feed,
    random_images,
    read_all,
    take,
    write_dataset,
    write_image_list,
)
from tests.support.layers import cpu
from tests.support.mpi import needs_mpi

IMAGES = random_images(40, (50, 50, 3))
LABELS = np.arange(40)
CACHE = CacheSettings("test")
NET = """layer { name: "in" type: "Data" top: "data" include { phase: TRAIN }
                 data_param { source: "db" batch_size: 4 cache { name: "test" %s } } }"""


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("db", map(encoded, IMAGES), LABELS)


def listed():
    return json.loads(run("cache", "list", "--json").stdout)


def misses_in_an_epoch(cache):
    feed = open_feed("db", 40, cache=cache)
    rows = {name: np.zeros((40, *shape), dtype) for name, (shape, dtype) in feed.fields.items()}
    feed.loader.fill({**rows, "index": np.arange(40)}, np.zeros(40, np.uint64))
    feed.loader.close()
    np.testing.assert_array_equal(rows["image"], IMAGES)
    np.testing.assert_array_equal(rows["label"], LABELS)
    return feed.loader.cache.misses


def test_a_second_run_decodes_nothing_and_logs_so(capsys):
    assert (misses_in_an_epoch(CACHE), misses_in_an_epoch(CACHE)) == (40, 0)
    read_all("db", cache=CACHE)
    assert "cache 'test' hit rate 100.0%" in (log := capsys.readouterr().err)
    assert "s for data" in log


def test_augmentation_comes_after_the_cache():
    read_all("db", cache=CACHE)
    options = {"cropping": Cropping(20, at_random=True, mirror=True), "seed": 3}
    cached, plain = (take(open_feed("db", 40, cache=cache, **options), 2) for cache in (CACHE, None))
    np.testing.assert_array_equal(cached["image"], plain["image"])
    assert (cached["image"][:40] != cached["image"][40:]).any()


def test_a_changed_source_replaces_its_old_samples():
    read_all("db", cache=CACHE)
    shutil.rmtree("db")
    write_dataset("db", map(encoded, IMAGES[::-1]), LABELS)
    np.testing.assert_array_equal(read_all("db", cache=CACHE)["image"], IMAGES[::-1])
    assert listed()[0]["samples"] == 40


@pytest.mark.parametrize("decoding", [Decoding(size=(7, 9)), Decoding(channels=1)])
def test_another_decoding_is_not_served_the_old_one(decoding):
    read_all("db", cache=CACHE)
    cached, plain = (read_all("db", cache=cache, decoding=decoding)["image"] for cache in (CACHE, None))
    np.testing.assert_array_equal(cached, plain)
    assert misses_in_an_epoch(CACHE) == 0


def test_an_edited_image_file_is_noticed():
    listing = write_image_list(Path("images"), IMAGES[:3], LABELS[:3])
    read_all(Dataset.of_images(listing, "images"), cache=CACHE)
    Path("images/1.png").write_bytes(encoded(IMAGES[1] // 2))
    images = read_all(Dataset.of_images(listing, "images"), cache=CACHE)["image"]
    np.testing.assert_array_equal(images, [IMAGES[0], IMAGES[1] // 2, IMAGES[2]])


def test_it_stops_growing_at_its_size():
    small = CacheSettings("test", size_mb=0.1)
    misses_in_an_epoch(small)
    assert misses_in_an_epoch(small) == 40 - 12  # A sample takes two pages of 4 KiB.
    assert listed()[0]["memory_bytes"] < 0.15 * 2**20


def test_the_rest_spills_to_disk_until_dropped():
    spilling = CacheSettings("test", size_mb=0.1, spill_dir="spill")
    assert (misses_in_an_epoch(spilling), misses_in_an_epoch(spilling)) == (40, 0)
    assert (listed()[0]["samples"], listed()[0]["spilled_samples"]) == (40, 28)
    run("cache", "drop", "test")
    assert listed() == list(Path("spill").rglob("data.mdb")) == []
    assert misses_in_an_epoch(spilling) == 40


def test_a_full_file_system_is_left_alone(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1 << 20))
    assert (misses_in_an_epoch(CACHE), misses_in_an_epoch(CACHE)) == (40, 40)


@pytest.mark.parametrize(
    ("membership", "limit_file", "statistics"),
    [
        ("0::/job/step", "job/memory.max", "anon 5000\nfile 900\nshmem 1000\n"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes", "total_rss 5000\ntotal_shmem 1000\n"),
    ],
)
def test_the_containers_memory_limit_counts(membership, limit_file, statistics, monkeypatch):
    files = {
        "proc/meminfo": "MemTotal:  1000 kB\nMemAvailable:  900 kB\n",
        "proc/self/cgroup": membership,
        f"groups/{limit_file}": "8000\n",
        Path("groups", limit_file).with_name("memory.stat"): statistics,
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(host_memory, "_PROC", Path("proc"))
    monkeypatch.setattr(host_memory, "_GROUPS", Path("absent"))
    assert (databases.room_in_memory(0), cpu().available_bytes()) == (512_000, 900 * 1024)
    monkeypatch.setattr(host_memory, "_GROUPS", Path("groups"))
    assert (databases.room_in_memory(0), cpu().available_bytes()) == (1000, 2000)
    assert databases.room_in_memory(3500) == 500


def test_it_is_private(capsys):
    read_all("db", cache=CACHE)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [databases.root(), *databases.root().rglob("*")])
    databases.root().chmod(0o755)
    assert misses_in_an_epoch(CACHE) == 40
    assert "other users" in capsys.readouterr().err
    Path("net").write_text(NET % "")
    assert "other users" in refused("cache", "warm", "--model", "net")


def warnings(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("W")]


@pytest.mark.parametrize("trouble", ["junk", "cut", "short values", "no folder", "stuck"])
def test_a_cache_in_trouble_warns_once_and_steps_aside(trouble, capsys, monkeypatch):
    misses_in_an_epoch(CACHE)
    gc.collect()  # Closes the database.
    data, released = databases.root() / "test/data.mdb", threading.Event()
    match trouble:
        case "junk":
            data.write_bytes(b"junk" * 5000)
        case "cut":
            os.truncate(data, 20_000)
        case "short values":
            with lmdb.open(str(data.parent)) as database, database.begin(write=True) as transaction:
                for key in list(transaction.cursor().iternext(values=False)):
                    transaction.put(key, b"short")
        case "no folder":
            monkeypatch.setenv("CAFFEPY_CACHE_DIR", "db/data.mdb")
        case "stuck":
            monkeypatch.setattr(sample_cache, "MAX_WAIT_SECONDS", 0.01)
            monkeypatch.setattr(databases, "open_tiers", lambda *_: released.wait() and [])
    assert misses_in_an_epoch(CACHE) == 40
    released.set()
    (warning,) = warnings(capsys)
    assert "caffepy cache drop test" in warning


def test_a_cache_that_is_cut_between_batches(capsys):
    misses_in_an_epoch(CACHE)
    loader = open_feed("db", cache=CACHE).loader
    for _ in range(3):
        with loader.cache.lookup(lambda index: (IMAGES[index], index)) as load:
            np.testing.assert_array_equal(load(39)[0], IMAGES[39])
        os.truncate(databases.root() / "test/data.mdb", 0)
    assert (loader.cache.hits, loader.cache.misses, len(warnings(capsys))) == (1, 2, 1)


HOLD_THE_LOCK = """
import sys, lmdb
environment = lmdb.open(sys.argv[1], map_size=1 << 30)
transaction = environment.begin(write=True)
transaction.put(b"half", bytes(1 << 20))
print(flush=True)
sys.stdin.read()
"""


def test_a_stuck_writer_holds_nobody_up_and_a_killed_one_does_no_harm():
    misses_in_an_epoch(CacheSettings("test", size_mb=0.1))
    command = [sys.executable, "-c", HOLD_THE_LOCK, databases.root() / "test"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        feed = open_feed("db", 40, cache=CACHE)
        for _ in range(3):
            np.testing.assert_array_equal(feed.next()["image"], IMAGES)
        writer.kill()
    feed.close()
    assert misses_in_an_epoch(CACHE) == 0
    assert listed()[0]["samples"] == 40


def test_the_commands():
    assert "no cache" in run("cache", "list").stdout
    Path("net").write_text(NET % "")
    run("cache", "warm", "--model", "net")
    assert run("cache", "list").stdout.split("\n")[1].split()[:2] == ["test", "40"]
    assert "Did you mean 'test'" in refused("cache", "drop", "tset")
    assert "no cache '..'" in refused("cache", "drop", "..")
    Path("net").write_text(NET.replace('cache { name: "test" %s }', ""))
    assert "no data layer has a cache" in refused("cache", "warm", "--model", "net")
    assert os.listdir(databases.root()) == ["test"]


@needs_mpi
@pytest.mark.slow
def test_four_ranks_fill_one_copy():
    Path("net").write_text(NET % "")
    spawn("cache", "warm", "--model", "net", ranks=4)
    (cache,) = listed()
    assert cache["samples"] == 40
    assert cache["memory_bytes"] < 2 * IMAGES.nbytes
