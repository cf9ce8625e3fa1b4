import os
import threading

import cv2
import numpy as np
import pytest

from caffepy import logs
from caffepy.data.images import Decoding
from caffepy.data.loaders.cropping import Cropping
from caffepy.data.order.orders import Shuffled, Windowed
from caffepy.data.order.sampling import Sampling
from caffepy.data.samples import Damage
from caffepy.data.sources.dataset import Dataset
from caffepy.errors import UserError
from tests.support.data import encoded, open_feed, random_images, read_all, take, write_dataset

IMAGES = random_images(50)
LABELS = np.arange(50) % 5
AUGMENTED = Cropping(6, at_random=True, mirror=True)
SAMPLINGS = [
    Sampling(),
    Sampling(rand_skip=30),
    Sampling(shuffle=True),
    Sampling(shuffle=True, shuffle_window=4),
    Sampling(epoch_size=33),
    Sampling(images_per_class=6),
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("feed") / "db", map(encoded, IMAGES), LABELS, shard_size=11)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_ranks_and_threads_do_not_change_the_stream(source, sampling):
    options = {"sampling": sampling, "cropping": AUGMENTED, "seed": 7}
    alone = take(open_feed(source, 24, threads=3, **options), 6)
    parts = [take(open_feed(source, 6, rank=rank, ranks=4, **options), 6) for rank in range(4)]
    for name, expected in alone.items():
        joined = np.stack([part[name].reshape(6, 6, -1) for part in parts], axis=1)
        np.testing.assert_array_equal(joined.ravel(), expected.ravel())


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_seeking_continues_the_stream(source, sampling):
    options = {"sampling": sampling, "cropping": AUGMENTED, "seed": 7}
    unbroken = take(open_feed(source, 12, **options), 10)
    feed = open_feed(source, 12, **options)
    feed.next()
    feed.seek(7 * 12)
    for name, values in take(feed, 3).items():
        np.testing.assert_array_equal(values, unbroken[name][7 * 12 :])


def test_a_large_streamed_source_is_read_in_windows_and_ahead(tmp_path, monkeypatch):
    source, advice = write_dataset(tmp_path / "s", map(encoded, IMAGES), LABELS, "webdataset", 10), []
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: advice.append(arguments))
    assert isinstance(open_feed(source, sampling=Sampling(shuffle=True)).order, Shuffled)
    monkeypatch.setattr("caffepy.data.order.sampling.STREAMING_BYTES", 1000)
    feed = open_feed(source, 5, Sampling(shuffle=True))
    assert isinstance(feed.order, Windowed)
    np.testing.assert_array_equal(np.sort(take(feed, 10)["index"]), np.arange(50))
    assert len(advice) == 5


def test_a_far_position_is_reached_without_replay(source):
    feed = open_feed(source)
    feed.seek(10**15 + 48)
    assert take(feed, 1)["index"].tolist() == [48, 49, 0, 1]


def test_batches_are_right_across_the_planning_horizon(source, monkeypatch):
    monkeypatch.setattr("caffepy.data.feed._PLANNED_SAMPLES", 12)
    assert take(open_feed(source), 20)["index"].tolist() == [n % 50 for n in range(80)]


def test_crops_are_where_the_placement_says(source):
    batch = take(open_feed(source, 50, Sampling(shuffle=True), cropping=AUGMENTED), 4)
    for image, index, (top, left, _) in zip(batch["image"], batch["index"], batch["placement"], strict=True):
        np.testing.assert_array_equal(image, IMAGES[index, top : top + 6, left : left + 6])
    assert len({tuple(placement) for placement in batch["placement"]}) == 3 * 5 * 2
    np.testing.assert_array_equal(batch["label"], LABELS[batch["index"]])


def test_a_fixed_crop_is_central(source):
    np.testing.assert_array_equal(read_all(source, cropping=Cropping(5))["image"], IMAGES[:, 1:6, 2:7])


def test_resizing_is_bilinear(source):
    resized = read_all(source, decoding=Decoding(size=(5, 7)))["image"]
    np.testing.assert_array_equal(resized[3], cv2.resize(IMAGES[3], (7, 5)))


def test_threads_live_only_from_first_use_to_close(source):
    before = set(threading.enumerate())
    feed = open_feed(source)
    assert set(threading.enumerate()) <= before
    feed.next()
    assert set(threading.enumerate()) - before
    feed.close()
    assert set(threading.enumerate()) <= before


def test_class_ids_stay_exact_past_float_precision(tmp_path):
    source = write_dataset(tmp_path / "db", IMAGES[:1], [2**24 + 1])
    assert read_all(source)["label"].tolist() == [2**24 + 1]


def test_grey_files_among_colour_ones_become_colour(tmp_path):
    source = write_dataset(tmp_path / "db", [encoded(IMAGES[0, ..., 0]), encoded(IMAGES[1])], [0, 1])
    np.testing.assert_array_equal(read_all(source)["image"], [IMAGES[0][..., [0, 0, 0]], IMAGES[1]])


def test_a_late_colour_file_is_not_made_grey_in_silence(tmp_path):
    files = [*(encoded(image[..., 0]) for image in IMAGES[:20]), encoded(IMAGES[20])]
    with pytest.raises(UserError, match=r"key '00000020'.*3 channels.*force_color"):
        read_all(write_dataset(tmp_path / "db", files, LABELS[:21]))


def test_sizes_may_differ_only_before_a_crop(tmp_path):
    source = write_dataset(tmp_path / "db", [IMAGES[0], IMAGES[1, :7]], [0, 1])
    assert read_all(source, cropping=Cropping(7))["image"].shape == (2, 7, 7, 3)
    with pytest.raises(UserError, match=r"key '00000001'.*7 high.*new_height"):
        read_all(source)
    with pytest.raises(UserError, match=r"key '00000001'.*too small for crop_size 8"):
        read_all(source, cropping=Cropping(8))


@pytest.mark.parametrize("bad", [0, 3])
def test_a_bad_record_is_named_or_skipped_and_counted(tmp_path, capsys, bad):
    files = [encoded(image)[: 60 if number == bad else None] for number, image in enumerate(IMAGES[:6])]
    source = write_dataset(tmp_path / "db", files, LABELS[:6])
    with pytest.raises(UserError, match=rf"db, key '0000000{bad}' at byte \d+: .*cut short.*skip_bad"):
        read_all(source)
    batch = read_all(Dataset.open(source, damage=Damage(skip=True)))
    assert batch["index"].tolist() == [n + (n == bad) for n in range(6)]
    np.testing.assert_array_equal(batch["image"], IMAGES[batch["index"]])
    assert "1 bad records skipped" in capsys.readouterr().err


def test_a_rank_that_is_muted_still_tells_what_it_skips(tmp_path, capsys):
    source = write_dataset(tmp_path / "db", [encoded(IMAGES[0]), b"junk"], [0, 1])
    with logs.silenced():
        read_all(Dataset.open(source, damage=Damage(skip=True)))
    assert "key '00000001'" in capsys.readouterr().err


def test_skipping_gives_up_when_nothing_is_good(tmp_path):
    source = write_dataset(tmp_path / "db", [b"junk"] * 3, [0, 1, 2])
    with pytest.raises(UserError, match="3 records in a row are bad"):
        read_all(Dataset.open(source, damage=Damage(skip=True)))


@pytest.mark.parametrize(
    ("labels", "sampling", "warned"),
    [
        (np.sort(LABELS), Sampling(training=True), True),
        (np.sort(LABELS), Sampling(training=True, shuffle=True), False),
        (np.sort(LABELS), Sampling(), False),
        (LABELS, Sampling(training=True), False),
        (0 * LABELS, Sampling(training=True), False),
    ],
)
def test_training_on_a_sorted_source_is_warned_of(tmp_path, capsys, labels, sampling, warned):
    take(open_feed(write_dataset(tmp_path / "db", IMAGES, labels), sampling=sampling), 1)
    assert ("sorted by label" in capsys.readouterr().err) == warned
