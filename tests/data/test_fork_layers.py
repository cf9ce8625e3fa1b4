"""TripletData, RegressionData and VideoData. An image's pixels tell which file it is."""

from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from caffepy.devices import DeviceRequest, open_device
from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.program import Job
from caffepy.schema import parse_net, pb
from tests.support import cli
from tests.support.cuda import stand_ins
from tests.support.data import DataNet, encoded, random_images
from tests.support.layers import cpu

# Each list's labels. An image's number counts through all the lists.
LISTS = {
    "a": [0] * 3 + [1] * 7 + [2] * 2 + [3] * 4 + [4] * 3 + [-1] * 3,
    "b": [10, 11, 12, 13] * 3,
    "others": list(range(20, 27)),
}
LABELS = np.concatenate(list(LISTS.values()))
VIDEOS = {"run 1": (11, 4), "jump": (7, 2**24 + 1), "short": (2, 0)}  # Frames and label.
VECTORS = {"ann": [0.5, -1, 3, 9], "bo b": [2, 4, 0.125]}
(TEXTURE,) = random_images(1, (6, 7, 3)) // 8


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encoded(pixels))  # A PNG under any name, so that no pixel changes.


def data_layer(kind, fields, transform=""):
    return f"""layer {{ name: "in" type: "{kind.title()}Data" top: "data" top: "label"
                        transform_param {{ {transform} }} {kind}_data_param {{ {fields} }} }}"""


def triplet_data(transform="", **changes):
    numbers = iter(range(len(LABELS)))
    for name, labels in LISTS.items():
        Path(name).write_text("".join(f"{next(numbers)}.png {label}\n" for label in labels))
    for number in range(len(LABELS)):
        write_image(f"faces/{number}.png", TEXTURE + np.uint8(number))
    fields = {"source": "'a'", "source_negative": "'others'", "root_folder": "'faces/'", "is_triplet": "true"}
    fields |= {"num_anchors": 2, "num_pos_imgs": 3, "num_negative": 2, "batch_size": 8, **changes}
    return data_layer("triplet", " ".join(f"{name}: {value}" for name, value in fields.items()), transform)


def regression_data(transform="", fields="fea_dim: 3"):
    for number, (folder, vector) in enumerate(VECTORS.items()):
        write_image(f"faces/{folder}/1.png", TEXTURE + np.uint8(number))
        np.array(vector, "<f4").tofile(f"faces/{folder}/{folder}.bin")
    Path("list").write_text("ann/1.png 7\nbo b/1.png 7\n")
    return data_layer("regression", f"source: 'list' root_folder: 'faces' batch_size: 2 {fields}", transform)


def frame(number, axis=None):
    """Its place in its video shows in its brightness."""
    pixels = TEXTURE + np.uint8(10 * number)
    return pixels if axis is None else pixels[..., ["xy".index(axis)]]


def video_data(transform="", fields="num_segments: 2 new_length: 2", batch_size=3):
    for folder, (count, _) in VIDEOS.items():
        for number in range(1, count + 1):
            write_image(f"{folder}/image_{number:04}.jpg", frame(number))
            for axis in "xy":
                write_image(f"{folder}/flow_{axis}_{number:04}.jpg", frame(number, axis))
    Path("list").write_text(
        "".join(f"{folder} {count} {label}\n" for folder, (count, label) in VIDEOS.items())
    )
    return data_layer("video", f"source: 'list' batch_size: {batch_size} {fields}", transform)


def image_numbers(blobs):
    numbers = blobs["data"][:, 0, 0, 0].astype(int) - TEXTURE[0, 0, 0]
    np.testing.assert_array_equal(blobs["data"], TEXTURE.transpose(2, 0, 1) + numbers.reshape(-1, 1, 1, 1))
    np.testing.assert_array_equal(blobs["label"], LABELS[numbers])
    return numbers


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_a_batch_is_groups_and_then_negatives(phase):
    batches = image_numbers(DataNet(triplet_data(), phase).take(28)).reshape(28, 8)
    groups, negatives = batches[:, :6].reshape(-1, 3), batches[:, 6:]
    assert all(len(set(group)) == 3 and len(set(LABELS[group])) == 1 for group in groups)
    permutations = LABELS[groups[:, 0]].reshape(-1, 4)  # Identity 2 has too few images, and -1 is none.
    assert (np.sort(permutations) == [0, 1, 3, 4]).all() and len(np.unique(permutations, axis=0)) > 5
    assert set(groups.ravel()) == set(np.flatnonzero(np.isin(LABELS, [0, 1, 3, 4])))
    cycles = LABELS[negatives].reshape(-1, 7)
    assert (np.sort(cycles) == LISTS["others"]).all() and len(np.unique(cycles, axis=0)) > 5


def test_a_batch_draws_its_groups_from_one_of_the_lists():
    text = triplet_data(source="'a,b'", source_negative="'b'")
    labels = LABELS[image_numbers(DataNet(text).take(20))].reshape(20, 8)
    is_from_b = labels >= 10
    assert Counter(is_from_b[:, :6].sum(axis=1).tolist()) == {0: 10, 6: 10} and is_from_b[:, 6:].all()
    assert 0 < is_from_b[::2, 0].sum() < 10
    assert (np.sort(labels[is_from_b[:, 0], :6:3].reshape(-1, 4)) == [10, 11, 12, 13]).all()


def test_an_epoch_counts_every_list_once():
    assert DataNet(triplet_data(source="'a,b'", source_negative="'b'")).layer.length == 22 + 12


def test_without_is_triplet_the_list_is_read_in_order():
    assert image_numbers(DataNet(triplet_data(is_triplet="false")).take(3)).tolist() == [*range(22), 0, 1]


def test_too_few_identities_for_a_batch_get_a_warning(capsys):
    DataNet(triplet_data(num_pos_imgs=5, batch_size=12)).take(1)
    assert "a has 1 identities with enough images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_size": 9}, "batch_size is 9, but .* is 8"),
        ({"num_pos_imgs": 8, "batch_size": 18}, "a: no identity has 8 images"),
        ({"num_anchors": 0}, "to 1 or more"),
        ({"source": "''"}, "set source in"),
        ({"source_negative": "''"}, "set source_negative"),
        ({"source_negative": "'absent'"}, "absent: no such file"),
        ({"source_negative": "'empty'"}, "empty: it holds no samples"),
        ({"source": "'a,ages'"}, "ages:1: .*one whole number as its class"),
        ({"num_classes": 26}, "others:7: .*its label 26 is not below num_classes"),
    ],
)
def test_mistakes_in_triplet_data(changes, message):
    Path("ages").write_text("0.png 2.5\n")
    Path("empty").touch()
    with pytest.raises(UserError, match=f"layer 'in': .*{message}"):
        DataNet(triplet_data(**changes)).take(1)


def test_an_images_label_is_its_folders_vector_even_in_a_cache():
    text = regression_data(fields="fea_dim: 3 cache { name: 'vectors' }")
    blobs = DataNet(text).take(2)
    assert blobs["label"].tolist() == [[0.5, -1, 3], [2, 4, 0.125]] * 2
    np.testing.assert_array_equal(blobs["data"][1], TEXTURE.transpose(2, 0, 1) + 1)
    np.float32([7, 8, 9]).tofile("faces/ann/ann.bin")
    assert DataNet(text).take(1)["label"][0].tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("vector", "message"),
    [([1, 2], "8 bytes are too few"), ([1, np.nan, 2], "not finite"), (None, "No such")],
)
def test_a_bad_vector_is_named(vector, message):
    text, path = regression_data(), Path("faces/bo b/bo b.bin")
    path.unlink()
    if vector:
        np.float32(vector).tofile(path)
    with pytest.raises(UserError, match=f"layer 'in': list:2: .*{path}, but .*{message}"):
        DataNet(text).take(1)


def plain_snippets(count, segments, length, is_flow, training):
    """Every sample that a video may give, as bytes."""
    duration = count // segments
    offsets = range(duration - length + 1) if training else [(duration - length + 1) // 2]
    choices = [[s * duration + o for o in offsets] if duration >= length else [1] for s in range(segments)]
    samples = set()
    for skipped in product(*choices):
        numbers = [min(before + step, count) for before in skipped for step in range(1, length + 1)]
        stack = np.dstack(
            [frame(number, axis) for number in numbers for axis in ("xy" if is_flow else [None])]
        )
        samples.add(stack.transpose(2, 0, 1).astype(np.float32).tobytes())
    return samples


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
@pytest.mark.parametrize(("modality", "segments", "length"), [("RGB", 1, 1), ("RGB", 3, 2), ("FLOW", 2, 3)])
def test_a_video_gives_the_snippets_of_its_definition(phase, modality, segments, length):
    fields = f"modality: {modality} num_segments: {segments} new_length: {length}"
    blobs = DataNet(video_data(fields=fields, batch_size=30), phase).take(8 if phase == "TRAIN" else 1)
    assert blobs["label"].shape[1:] == (1, 1, 1)
    for index, (count, label) in enumerate(VIDEOS.values()):
        assert (blobs["label"][index::3] == label).all()
        found = {sample.tobytes() for sample in blobs["data"][index::3]}
        assert found == plain_snippets(count, segments, length, modality == "FLOW", phase == "TRAIN")


def test_one_crop_and_mirror_serve_all_frames():
    whole = DataNet(video_data()).take(6)["data"]
    net = DataNet(video_data("crop_size: 4 mirror: true is_flow: true", batch_size=18))
    cropped, placements = net.take(1)["data"], net.runtime.memory.read(net.layer.batch["placement"])
    assert set(placements[:, 2]) == {0, 1}
    for sample, stack, (top, left, is_mirrored) in zip(cropped, whole, placements, strict=True):
        crop = stack[:, top : top + 4, left : left + 4]
        if is_mirrored:
            crop = crop[..., ::-1]
            crop[::2] = 255 - crop[::2]
        np.testing.assert_array_equal(sample, crop)


@pytest.mark.parametrize(
    ("fields", "line", "message"),
    [
        ("", "jump 20 1", "list:2: jump: frame flow_x_0011.jpg: it cannot be read"),
        ("", "jump 1", "list:2: expected a folder, its number of frames and a class id"),
        ("", "jump 0 1", "list:2: expected a folder"),
        ("name_pattern: 'i%d.jpg'", "", "give it a %c for x or y"),
        ("modality: RGB name_pattern: '%s%d.jpg'", "", "give it one %d"),
        ("modality: RGB name_pattern: '%03d%%.png'", "", "list:1: short: frame 002%.png"),
        ("num_segments: 0", "", "must be from 1 to 10,000"),
    ],
)
def test_mistakes_in_video_data(fields, line, message):
    text = video_data(fields=fields)
    Path("list").write_text(f"short 2 0\n{line}\n")
    with pytest.raises(UserError, match=f"layer 'in': .*{message}"):
        DataNet(text, "TEST").take(1)


RANDOM = "crop_size: 4 mirror: true multi_scale: true scale_ratios: [1, 0.2]"
EVERY_LAYER = pytest.mark.parametrize("write_layer", [triplet_data, regression_data, video_data])


def assert_same(ours, theirs):
    for name in ("data", "label"):
        np.testing.assert_array_equal(ours[name], theirs[name])


@EVERY_LAYER
def test_a_resumed_run_and_emulated_cuda_give_the_same_batches(write_layer):
    text = write_layer(RANDOM)
    unbroken, size = DataNet(text, seed=5).take(5), DataNet(text).layer.batch_size
    with stand_ins():
        resumed = DataNet(text, seed=6, device=open_device(DeviceRequest("gpu")))
        resumed.runtime.job.seed, resumed.layer.position = 5, 2 * size
        assert_same(resumed.take(3), {name: blob[2 * size :] for name, blob in unbroken.items()})


class Memory(dict):
    """Takes a runtime's place, and keeps what a layer feeds it."""

    memory = property(lambda self: self)

    def write(self, tensor, values):
        self[id(tensor)] = values.copy()


def fed(text, ranks, steps=4):
    """What the ranks get from the host, joined as by a Gather."""
    taken = {}
    for rank in range(ranks):
        job = Job(cpu().target, seed=3, rank=rank, ranks=ranks)
        (layer,) = build_graph(parse_net(text), pb.NetState(phase=pb.TRAIN), job).layers
        for step in range(steps):
            layer.feed(memory := Memory())
            taken[step, rank] = {name: memory[id(tensor)] for name, tensor in layer.batch.items()}
        layer.close()
    return {name: np.concatenate([taken[key][name] for key in sorted(taken)]) for name in taken[0, 0]}


def test_the_global_batch_does_not_depend_on_the_ranks():
    half = triplet_data(RANDOM, num_anchors=1, num_negative=1, batch_size=4)
    np.testing.assert_equal(fed(half, 2), fed(triplet_data(RANDOM), 1))
    half, whole = (video_data(RANDOM, "num_segments: 2 shuffle: true", size) for size in (2, 4))
    np.testing.assert_equal(fed(half, 2), fed(whole, 1))


@EVERY_LAYER
def test_a_shape_stands_in_for_absent_data(write_layer):
    text = write_layer()
    present = DataNet(text).graph.blobs
    for name in ("a", "list"):
        Path(name).unlink(missing_ok=True)
    absent = DataNet(text, sample_shape=(3, 6, 7)).graph.blobs
    assert [value.shape for value in absent.values()] == [value.shape for value in present.values()]


@pytest.mark.parametrize(
    ("write_layer", "loss"),
    [(triplet_data, "SoftmaxWithLoss"), (regression_data, "EuclideanLoss"), (video_data, "SoftmaxWithLoss")],
)
def test_training_and_the_dry_run(write_layer, loss, monkeypatch):
    monkeypatch.setitem(VIDEOS, "jump", (7, 1))
    head = f"""layer {{ name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param {{
                 num_output: {3 if loss == "EuclideanLoss" else 27} weight_filler {{ type: "xavier" }} }} }}
               layer {{ name: "loss" type: "{loss}" bottom: "fc" bottom: "label" top: "loss" }}"""
    Path("net").write_text(write_layer(f"{RANDOM} scale: 0.01") + head)
    Path("solver").write_text("""net: "net" base_lr: 0.01 lr_policy: "fixed" max_epochs: 2 display: 1
                                 snapshot_after_train: false""")
    log = cli.run("train", "--cpu", "--solver", "solver").stderr
    assert "Optimization Done" in log and "has no effect" not in log
    assert "MiB" in cli.run("dry-run", "--cpu", "--solver", "solver").stdout
