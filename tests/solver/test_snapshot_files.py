"""Snapshots as files: writing from several ranks, damage, and housekeeping. No net runs here."""

import errno
import os
import random
import resource
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from caffepy import comm
from caffepy.errors import UserError
from caffepy.schema import parse_solver, pb
from caffepy.solver.snapshots import writer as writer_module
from caffepy.solver.snapshots.folder import SnapshotFolder
from caffepy.solver.snapshots.reader import newest_snapshot, open_snapshot
from caffepy.solver.snapshots.writer import SnapshotWriter
from caffepy.weights import DamagedFile, Payload, encoding, seal
from tests.support.mpi import run_ranks

ALONE = comm.World()
HEAD = np.arange(101 * 8, dtype=np.float32).reshape(101, 8)


def save(writer, iteration, version=1):
    world = writer.world
    rows = range(101 * world.rank // world.size, 101 * (world.rank + 1) // world.size)
    head, history = (replace(Payload.of(values + iteration), rows=rows) for values in (HEAD, -HEAD))
    body = replace(Payload.of(np.ones(3)), rows=range(3 if world.rank == 0 else 0))
    state = pb.SolverState(iter=iteration, run={"format_version": version})
    writer.write(state, pb.NetParameter(), {"body": [body], "head": [head]}, [body, history])


def saved(folder, iterations, keep=0, as_hdf5=False):
    writer = SnapshotWriter(SnapshotFolder(str(folder / "s"), as_hdf5), keep, ALONE)
    for iteration in iterations:
        save(writer, iteration)
    writer.wait()
    return writer


def assert_whole(snapshot, iteration):
    assert snapshot.state.iter == iteration
    np.testing.assert_array_equal(snapshot.weights["body"][0].read(), np.ones(3))
    np.testing.assert_array_equal(snapshot.weights["head"][0].read(), HEAD + iteration)
    np.testing.assert_array_equal(snapshot.history[1].read(), iteration - HEAD)


@pytest.fixture
def companions(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_FILE_BYTES", 2000)


@pytest.mark.parametrize(
    "text, prefix",
    [
        ("", "run/solver"),
        ('snapshot_prefix: "a/b"', "a/b"),
        ('snapshot_prefix: "new/"', "new/solver"),
        ('snapshot_prefix: "."', "./solver"),
    ],
)
def test_prefix(text, prefix):
    assert SnapshotFolder.of(parse_solver(text, "run/solver.prototxt")).prefix == prefix


@pytest.mark.parametrize("as_hdf5", [False, True])
def test_a_copied_folder_stands_alone(tmp_path, companions, as_hdf5):
    saved(tmp_path / "a", [5], as_hdf5=as_hdf5)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for path in (tmp_path / "a").iterdir():
        path.write_text("another run")
    assert_whole(newest_snapshot(SnapshotFolder(str(tmp_path / "b" / "s")), ALONE), 5)


def test_keep_spares_other_runs(tmp_path, companions):
    saved(tmp_path, [900])
    (tmp_path / "s2_iter_1.solverstate").touch()
    saved(tmp_path, [8, 9, 10], keep=2)
    parts = ["caffemodel", "caffemodel.1.npy", "solverstate", "solverstate.1.npy"]
    kept = {f"s_iter_{iteration}.{part}" for iteration in (9, 10, 900) for part in parts}
    assert set(os.listdir(tmp_path)) == {*kept, "s2_iter_1.solverstate"}


@pytest.mark.parametrize("as_hdf5", [False, True])
def test_any_damage_is_found_and_auto_falls_back(tmp_path, companions, capsys, as_hdf5):
    folder = saved(tmp_path, [1, 2], as_hdf5=as_hdf5).folder
    rng = random.Random(0)
    for path in sorted(tmp_path.glob("s_iter_2.*")):
        whole = path.read_bytes()
        spots = [0, len(whole) - 1, len(whole) - 12, *rng.sample(range(len(whole)), 30)]
        flipped = [whole[:spot] + bytes([whole[spot] ^ 4]) + whole[spot + 1 :] for spot in spots]
        for content in [*flipped, *(whole[:spot] for spot in spots), bytes(len(whole)), None]:
            path.unlink()
            if content is not None:
                path.write_bytes(content)
            assert_whole(newest_snapshot(folder, ALONE), 1)
            is_snapshot = Path(folder.state_name(2)).exists()
            assert (f"Skipping a damaged snapshot. {path}" in capsys.readouterr().err) == is_snapshot
        path.write_bytes(whole)
    assert_whole(newest_snapshot(folder, ALONE), 2)


def test_a_state_cut_between_two_fields_is_damaged(tmp_path):
    path = Path(saved(tmp_path, [1]).folder.state_name(1))
    state = pb.SolverState.FromString(path.read_bytes())
    state.ClearField("seal")
    path.write_bytes(state.SerializeToString())
    with pytest.raises(DamagedFile, match="its end is missing"):
        open_snapshot(path, ALONE)


def test_a_newer_format_is_not_taken_for_damage(tmp_path):
    writer = saved(tmp_path, [1])
    save(writer, 2, version=99)
    writer.wait()
    with pytest.raises(UserError, match=r"format version 99.*upgrade caffepy"):
        newest_snapshot(writer.folder, ALONE)


def test_nothing_shows_until_it_is_on_disk(tmp_path, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(writer_module, "sync", lambda path: disk.wait(10))
    writer = SnapshotWriter(SnapshotFolder(str(tmp_path / "s")), 0, ALONE)
    save(writer, 1)
    writer.poll()
    assert os.listdir(tmp_path) == [".s.partial"]
    disk.set()
    writer.wait()
    assert sorted(os.listdir(tmp_path)) == ["s_iter_1.caffemodel", "s_iter_1.solverstate"]


def test_a_failure_in_the_background_is_reported_and_costs_nothing(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.ENOSPC, "full")

    writer = saved(tmp_path, [1], keep=1)
    monkeypatch.setattr(writer_module, "sync", fail)
    save(writer, 2)
    with pytest.raises(UserError, match=r"s_iter_2\.caffemodel: cannot be written: No space left"):
        writer.wait()
    assert len(os.listdir(tmp_path)) == 2
    assert_whole(newest_snapshot(writer.folder, ALONE), 1)


def test_the_destination_is_checked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    free = shutil.disk_usage(tmp_path).free
    for prefix, size, message in [
        ("file/s", 1, "cannot be written"),
        ("s" * 240, 1, "name too long"),
        (f"{tmp_path}/not/mounted/s", 1, "does not exist"),
        ("s", 2 * free, "MiB are free"),
    ]:
        with pytest.raises(UserError, match=f"snapshot_prefix '{prefix}': .*{message}"):
            SnapshotFolder(prefix).prepare(size, 1)
    (tmp_path / "new" / ".s.partial").mkdir(parents=True)
    SnapshotFolder("new/s").prepare(free // 4, 100)
    assert os.listdir("new") == []
    assert "no room for 100 more snapshots" in capsys.readouterr().err


def write_from_every_rank(folder):
    """Two good snapshots, then one that only the last rank fails to write."""
    world, encoding.MAX_FILE_BYTES = comm.world(), 2000
    writers = [SnapshotWriter(SnapshotFolder(f"{folder}/s", as_hdf5), 0, world) for as_hdf5 in (True, False)]
    for iteration, writer in enumerate(writers):
        writer.prepare(1, 1, sharded=True)
        save(writer, iteration)
        writer.wait()
        assert_whole(newest_snapshot(writer.folder, world), iteration)

    if world.rank == world.size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2500, resource.RLIM_INFINITY))
    with pytest.raises(UserError, match=r"s_iter_2\.caffemodel: cannot be written: File too large"):
        save(writer, 2)

    os.makedirs(own := f"{folder}/local{world.rank}")
    os.chdir(own)
    with pytest.raises(UserError, match="rank 1 cannot see"):
        SnapshotWriter(SnapshotFolder("s"), 0, world).prepare(1, 1, sharded=True)


def test_ranks_on_two_nodes_write_one_snapshot(tmp_path):
    run_ranks((2, 1), write_from_every_rank, str(tmp_path))
    assert_whole(open_snapshot(tmp_path / "s_iter_0.solverstate.h5", ALONE), 0)
    assert_whole(newest_snapshot(SnapshotFolder(str(tmp_path / "s")), ALONE), 1)
    assert not [*tmp_path.glob("*_2.*"), *tmp_path.rglob(".*")]


def test_a_folder_lost_while_sealing_is_a_failure_to_write_the_snapshot(tmp_path, monkeypatch):
    folder = tmp_path / "saved"
    folder.mkdir()

    def lose_folder(*fields):  # The seal makes its first extent between measuring a file and reading it.
        folder.rename(tmp_path / "gone")
        folder.touch()
        monkeypatch.undo()
        return seal.Extent(*fields)

    monkeypatch.setattr(seal, "Extent", lose_folder)
    with pytest.raises(UserError, match=r"saved/s_iter_1\.caffemodel: cannot be written: .* write elsewhere"):
        saved(folder, [1])
