"""Shards that an index lists are fetched as their turn comes, from a server on this machine."""

import fcntl
import gc
import gzip
import json
import os
import re
import shutil
import threading
from contextlib import closing, suppress
from pathlib import Path
from stat import S_ISREG

import numpy as np
import pytest

from caffepy.data.order.lookahead import Reach
from caffepy.data.order.orders import Windowed
from caffepy.data.order.sampling import Sampling
from caffepy.data.samples import Damage
from caffepy.data.sources.dataset import Dataset
from caffepy.data.sources.shard_index import read_shard_index
from caffepy.data.store import download
from caffepy.data.store.kept import locked
from caffepy.data.store.shard_folder import ShardFolder
from caffepy.errors import UserError
from tests.support import cli
from tests.support.data import encoded, open_feed, random_images, read_all, take, write_dataset
from tests.support.shard_server import serving
from tests.support.training import messages, saved_iterations, saved_weights, write_job

SHARDS, SHARD_SIZE = 24, 20
IMAGES = random_images(SHARDS * SHARD_SIZE, (10, 10, 3))
SHARD_BYTES = SHARD_SIZE * 2048 + 1024
WINDOWED = Sampling(shuffle_window=4, shuffle_strands=2)
LAYER = """layer {{ name: "data" type: "Data" top: "data" top: "label"
  transform_param {{ scale: 0.0078125 mean_value: 128 crop_size: 8 mirror: true }}
  data_param {{ source: "{source}" batch_size: {batch} FIELDS }} }}"""
SHUFFLED = "shuffle_window: 4 shuffle_strands: 2"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("s", map(encoded, IMAGES), np.arange(len(IMAGES)) % 5, "webdataset", SHARD_SIZE)
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving("s") as server:
        yield server


def edit_index(change):
    index = json.loads(Path("s/index.json").read_text())
    change(index)
    Path("s/index.json").write_text(json.dumps(index))


def as_wids_writes_it(index):
    del index["caffepy"]
    for number, shard in enumerate(index["shardlist"]):
        shard["md5sum"] = f"{number:032x}"


def job(folder, source, fields=SHUFFLED, batch=8, **solver):
    return write_job(folder, source, batch, data=LAYER.replace("FIELDS", fields), solver_mode="CPU", **solver)


def cap_of(shards):
    return f"disk_mb: {(shards + 0.5) * SHARD_BYTES / 2**20}"


def stored_bytes(store):
    """Deleted files that are still open count too."""
    sizes = {}
    for folder in Path(store).glob("shards/*"):
        with locked(folder / "lock"):  # or a shard might be counted along with the one that takes its place
            for path in [*folder.glob("*/*"), *Path("/proc/self/fd").iterdir()]:
                with suppress(FileNotFoundError):
                    status, name = path.stat(), os.readlink(path) if path.is_symlink() else str(path)
                    if S_ISREG(status.st_mode) and name.startswith(str(folder)):
                        sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


@pytest.mark.parametrize("sampling", [WINDOWED, Sampling(shuffle=True, shuffle_window=0)])
def test_an_index_gives_the_batches_of_its_shards(server, sampling):
    expected = take(open_feed("s", 16, sampling), 40)
    for source in (server.index, "s/index.json"):
        np.testing.assert_equal(take(open_feed(source, 16, sampling), 40), expected)
    assert sorted(server.fetched()) == list(range(SHARDS))


@pytest.mark.parametrize("backend", ["mxrecord", "recordio", "hdf5"])
def test_other_formats_of_one_file(server, backend):
    contents = IMAGES[:9] if backend == "hdf5" else map(encoded, IMAGES[:9])
    write_dataset("s/other", contents, range(9), backend, shard_size=4)
    joined = f"{server.address}/any/other/index.json,s/s-000001.tar"
    np.testing.assert_array_equal(read_all(joined)["image"], [*IMAGES[:9], *IMAGES[20:40]])


def test_an_index_is_shuffled_by_windows_unless_told_otherwise(server):
    assert isinstance(Sampling(shuffle=True).order(Dataset.open(server.index), 0, 8), Windowed)
    assert server.starts == server.fetched() == []


def test_the_first_batch_waits_for_its_own_shards_alone(server):
    order = WINDOWED.order(Dataset.open("s"), seed=0, global_batch=8)
    first = {f"s-{number:06d}.tar" for number in order.at(np.arange(8)) // SHARD_SIZE}
    has_batch = threading.Event()
    with closing(open_feed(server.index, 8, WINDOWED)) as feed:
        server.answer = lambda name: None if name in first or has_batch.wait(20) else 404
        batch = feed.next()
        np.testing.assert_array_equal(batch["image"], IMAGES[batch["index"]])
        assert len(list(Path(os.environ["CAFFEPY_STORE"]).rglob("shard"))) == len(first)
        has_batch.set()


def test_the_cap_holds_and_a_node_fetches_what_it_reads(server, tmp_path, monkeypatch):
    cap, steps = 6 * SHARD_BYTES, len(IMAGES) // 8
    for rank in range(2):
        store, seen, peaks = tmp_path / f"node{rank}", [], []
        monkeypatch.setenv("CAFFEPY_STORE", str(store))
        dataset = Dataset.open(f"{server.address}/{rank}/index.json", disk_cap=cap)
        with closing(open_feed(dataset, 4, WINDOWED, rank=rank, ranks=2)) as feed:
            feed.end = len(IMAGES)
            for _ in range(steps):
                batch = feed.next()
                np.testing.assert_array_equal(batch["image"], IMAGES[batch["index"]])
                seen += batch["index"].tolist()
                peaks.append(stored_bytes(store))
        assert cap // 2 < max(peaks) <= cap
        assert sorted(server.fetched(str(rank))) == sorted({index // SHARD_SIZE for index in seen})
        assert len(server.fetched(str(rank))) == SHARDS // 2


def test_the_least_cap_is_enough_for_every_batch():
    random = np.random.default_rng(0)
    for case in range(30):
        counts = random.integers(1, random.integers(2, 40), 200)
        nbytes = random.integers(1, 100, 200)
        batch, ranks, window, strands = random.integers(1, [9, 5, 30, 9]).tolist()
        order = Windowed(counts, case, batch * ranks, window, case % 2 * 333, strands)
        indices = order.at(np.arange(2 * order.length // batch * batch)).reshape(-1, batch)
        shards = np.searchsorted(np.cumsum(counts), indices, side="right").tolist()
        most = max(nbytes[list(set(row))].sum() for row in shards)
        assert most <= Reach.of(order, batch, batch * ranks).most_bytes(counts, nbytes)


def test_a_tight_cap_lasts_through_short_epochs(server):
    sampling = Sampling(shuffle_window=4, epoch_size=30, shuffle_strands=2)
    dataset = Dataset.open(server.index, disk_cap=6 * SHARD_BYTES)
    store = os.environ["CAFFEPY_STORE"]
    server.answer = lambda name: 500 if stored_bytes(store) > 6 * SHARD_BYTES else None
    taken = take(open_feed(dataset, 8, sampling), 30)
    np.testing.assert_equal(taken, take(open_feed("s", 8, sampling), 30))


def test_the_cap_holds_through_tests_that_end_in_a_short_batch(server, monkeypatch):
    edit_index(lambda index: index.update(shardlist=index["shardlist"][:6]))
    claimed, pin = [], ShardFolder.pin

    def counting_pin(folder, *arguments):
        pin(folder, *arguments)
        with locked(folder.path / "lock"):
            claimed.append(len(list(folder.path.glob("*-*"))))

    def scores(folder, source, fields):
        train, test = (LAYER.replace("\n", f" include {{{{ phase: {p} }}}}\n", 1) for p in ("TRAIN", "TEST"))
        data = train.replace("FIELDS", "") + test.replace("{source}", source).replace("FIELDS", fields)
        tests = {"test_iter": 0, "test_interval": 1, "max_iter": 1}
        solver = write_job(folder, "s", 7, data=data, solver_mode="CPU", **tests)
        return [line for line in messages(cli.run("train", "--solver", solver).stderr) if "Test net" in line]

    monkeypatch.setattr(ShardFolder, "pin", counting_pin)
    assert scores("run", server.index, cap_of(2)) == scores("local", "s/s-00000[0-5].tar", "") != []
    assert max(claimed) == 2


def test_a_feed_that_is_dropped_unclosed_lets_its_threads_and_shards_go(server):
    others, feed = set(threading.enumerate()), open_feed(Dataset.open(server.index, disk_cap=3 * SHARD_BYTES))
    feed.next()
    threads = [each for each in set(threading.enumerate()) - others if each.name.startswith("caffepy")]
    del feed
    gc.collect()
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()
    gc.collect()
    take(open_feed(Dataset.open(server.index, disk_cap=3 * SHARD_BYTES), SHARD_SIZE), 8)
    assert stored_bytes(os.environ["CAFFEPY_STORE"]) <= 3 * SHARD_BYTES


def test_a_lock_ends_though_a_child_has_its_file_open(tmp_path):
    with locked(path := tmp_path / "lock"):
        (own,) = (each for each in Path("/proc/self/fd").iterdir() if each.resolve() == path.resolve())
        inherited = os.dup(int(own.name))  # as a fork does
    with open(inherited), open(path) as other:
        assert fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB) is None


def test_shards_that_were_converted_again_are_fetched_again(server):
    read_all(server.index)
    shutil.rmtree("s")
    write_dataset("s", map(encoded, IMAGES), [7] * len(IMAGES), "webdataset", SHARD_SIZE)
    assert set(read_all(server.index)["label"]) == {7}


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        (f"{SHUFFLED} {cap_of(5)}", r"0\.25 MiB of shards at once .* lower shuffle_strands"),
        (f"shuffle: true shuffle_window: 0 {cap_of(23)}", "set a shuffle_window"),
        ("disk_mb: 0", "make it above 0"),
        ("shuffle_strands: 0", "make it 1 or more"),
        ("images_per_class: 2", "name the shards as the source"),
    ],
)
def test_fields_that_cannot_work_are_refused_before_a_shard_is_fetched(server, fields, remedy):
    for command in ("dry-run", "train"):
        assert re.search(remedy, cli.refused(command, "--solver", job("run", server.index, fields)))
    assert server.fetched() == []


def test_a_cap_needs_an_index_with_sizes(server):
    with pytest.raises(UserError, match="name their index as the source"):
        Dataset.open(f"{server.address}/any/s-000000.tar", disk_cap=1 << 30)
    edit_index(lambda index: index["shardlist"][3].pop("filesize"))
    with pytest.raises(UserError, match=r"no filesize for .*s-000003\.tar"):
        Dataset.open(server.index, disk_cap=1 << 30)
    np.testing.assert_array_equal(read_all(server.index)["image"], IMAGES)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("fails", r"503 Service Unavailable, in 5 attempts"),
        ("is short", r"it holds 19 samples, not the 20 that \S+index\.json gives"),
        ("is long", r"larger than the filesize of 41,984 that \S+index\.json gives"),
        ("is packed", "cannot be compressed"),
    ],
)
def test_a_run_saves_its_last_good_step_and_resumes_exactly(server, trouble, message):
    solver, shard = job("run", server.index, cap_of(2)), Path("s/s-000004.tar")
    whole = shard.read_bytes()
    spoilt = {"is short": whole[2048:], "is long": whole[:2048] + whole, "is packed": gzip.compress(whole)}
    shard.write_bytes(spoilt.get(trouble, whole))
    server.answer = lambda name: 503 if trouble == "fails" and name == shard.name else None
    (error,) = messages(cli.run("train", "--solver", solver, status=1).stderr, "E")
    assert re.search(rf"s-000004\.tar: .*{message}", error)
    assert saved_iterations("run") == [4 * SHARD_SIZE // 8]

    shard.write_bytes(whole)
    del server.answer, server.wholes[:]
    cli.run("train", "--solver", solver, "--snapshot", "auto")
    assert set(server.fetched()) | {5} == {4, 5, 6, 7}  # Shard 5 may have come before the failure.
    cli.run("train", "--solver", job("local", "s", ""))
    np.testing.assert_array_equal(
        *(saved_weights(f"{run}/run_iter_20.caffemodel") for run in ("run", "local"))
    )


def test_a_shard_that_failed_ahead_of_its_time_is_asked_for_again(server):
    with closing(open_feed(server.index, SHARD_SIZE)) as feed:
        server.answer = lambda name: 404 if name == "s-000001.tar" else None
        feed.next()
        assert feed._lookahead._held[1].exception()
        del server.answer
        np.testing.assert_array_equal(feed.next()["image"], IMAGES[20:40])


def test_a_stand_in_comes_from_the_same_shard(server):
    shard = Path("s/s-000000.tar")
    before, _, after = shard.read_bytes().rpartition(b"\x89PNG")
    shard.write_bytes(before + b"junk" + after)
    dataset = Dataset.open(server.index, damage=Damage(skip=True))
    assert take(open_feed(dataset, SHARD_SIZE), 1)["index"].tolist() == [*range(SHARD_SIZE - 1), 0]


def test_the_dry_run_needs_only_the_index(server):
    solver = job("run", server.index, f"{SHUFFLED} {cap_of(6)}", max_iter=None, max_epochs=2)
    with_shards = cli.run("dry-run", "--solver", job("local", "s"), "--json").stdout
    result = cli.run("dry-run", "--solver", solver, "--json")
    assert "max_iter: 120" in result.stderr
    for part in ("parameters", "activations", "data"):
        assert json.loads(result.stdout)[part] == json.loads(with_shards)[part] > 0

    edit_index(as_wids_writes_it)
    assert (
        cli.run("dry-run", "--solver", solver, "--json", "--input-shape", "3,10,10").stdout == result.stdout
    )
    assert server.starts == []
    cli.run("dry-run", "--solver", solver)
    assert ({name for _, name in server.starts}, server.fetched()) == ({"s-000000.tar"}, [])


@pytest.mark.parametrize(
    ("place", "base", "url", "address"),
    [
        ("{}/any/index.json?key=1", None, "a b.tar?key=2", "{}/any/a b.tar?key=2"),
        ("{}/any/index.json", None, "/etc/a.tar", "{}/etc/a.tar"),
        ("{}/any/index.json", "../else", "a.tar", "{}/else/a.tar"),
        ("s/index.json", "s3://bucket/set/", "a.tar", "s3://bucket/set/a.tar"),
        ("s/index.json", "else", "https://host/a.tar", "https://host/a.tar"),
        ("s/index.json", "else", "a.tar", "s/else/a.tar"),
        ("s/index.json", None, "a.tar", "s/a.tar"),
    ],
)
def test_where_an_index_points(server, place, base, url, address):
    edit_index(lambda index: index.update(base=base, shardlist=[{"url": url, "nsamples": 1.0}]))
    (entry,) = read_shard_index(place.format(server.address)).entries
    assert entry.address == address.format(server.address)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"wids_version": "1"}, "only the number 1"),
        ({"wids_version": 2}, "upgrade caffepy"),
        ({"caffepy": {"version": 2}}, "upgrade caffepy"),
        ({"caffepy": {"version": 1, "sample_shape": [3, "x"]}}, "sample_shape"),
        ({"datasets": [{"source_url": "other.json"}]}, "join them"),
        ({"shardlist": []}, "from 1 to 100,000 shards"),
        ({"shardlist": [{"nsamples": 1}]}, "shard 1: it has no url"),
        ({"shardlist": [{"url": "a.tar", "nsamples": -1}]}, "shard 1: nsamples"),
        ({"shardlist": [{"url": "a.tar", "nsamples": 1, "filesize": "1 GB"}]}, "shard 1: filesize"),
        ({"shardlist": [{"url": "pipe:touch ran", "nsamples": 1}]}, "never run"),
        ({"shardlist": [{"url": "file:///a.tar", "nsamples": 1}]}, "not a kind of address"),
        ("<html>", "not JSON"),
        ("[]", "no wids_version"),
    ],
)
def test_a_bad_index_is_named(tmp_path, change, message):
    good = {"wids_version": 1, "shardlist": [{"url": "a.tar", "nsamples": 1}]}
    (tmp_path / "index.json").write_text(change if isinstance(change, str) else json.dumps(good | change))
    with pytest.raises(UserError, match=message):
        Dataset.open(str(tmp_path / "index.json"))


@pytest.mark.slow
def test_ranks_that_share_a_node_share_its_downloads(server):
    edit_index(as_wids_writes_it)
    fields = "shuffle_window: 4 shuffle_strands: 1"
    cli.run("train", "--solver", job("local", "s", fields, max_iter=49))
    solver = job("run", server.index, f"{fields} {cap_of(8)}", batch=4, max_iter=49, display=7)
    cli.spawn("train", "--solver", solver, ranks=2)
    weights = [saved_weights(f"{run}/run_iter_49.caffemodel") for run in ("run", "local")]
    np.testing.assert_allclose(*weights, atol=1e-4)
    assert len(server.fetched()) == len(set(server.fetched())) == 50 * 8 // SHARD_SIZE
    assert stored_bytes(os.environ["CAFFEPY_STORE"]) <= 8 * SHARD_BYTES
