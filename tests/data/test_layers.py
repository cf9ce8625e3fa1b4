import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from caffepy.devices import DeviceRequest, open_device
from caffepy.errors import UserError
from caffepy.weights import write_blob
from tests.support.cuda import stand_ins
from tests.support.data import DataNet, encoded, random_images, write_dataset, write_image_list
from tests.support.paths import BVLC_CAFFE, needs_caffe

IMAGES = random_images(12, (9, 13, 3))
BLOBS = IMAGES.transpose(0, 3, 1, 2).astype(np.float32)
LABELS = np.arange(12) % 5


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("db", IMAGES, LABELS)


def data_layer(transform="", data="", source="db", batch=4):
    return f"""layer {{ name: "in" type: "Data" top: "data" top: "label" transform_param {{ {transform} }}
                        data_param {{ source: "{source}" batch_size: {batch} {data} }} }}"""


def test_batches_wrap_around():
    blobs = DataNet(data_layer(batch=5)).take(3)
    np.testing.assert_array_equal(blobs["data"], BLOBS[np.arange(15) % 12])
    np.testing.assert_array_equal(blobs["label"], LABELS[np.arange(15) % 12])


@pytest.mark.parametrize("source", ["db", "floats"])
@pytest.mark.parametrize("rgb", ["false", "true"])
@pytest.mark.parametrize("mean", ["mean_value: [10, 20, 30]", "mean_file: 'mean'"])
def test_every_transformation(source, rgb, mean):
    write_dataset("floats", IMAGES.astype(np.float32), LABELS)
    write_blob("mean", BLOBS.mean(axis=0, keepdims=True))
    transform = f"{mean} rgb: {rgb} scale: 0.5 std_value: [2, 4, 5] crop_size: 7 mirror: true"
    net = DataNet(data_layer(transform, source=source, batch=12))
    data = net.take(1)["data"]
    placements = net.runtime.memory.read(net.layer.batch["placement"])

    whole = BLOBS - BLOBS.mean(axis=0) if "file" in mean else BLOBS
    whole = whole[:, ::-1] if rgb == "true" else whole
    whole = whole - np.reshape([10, 20, 30], (3, 1, 1)) if "value" in mean else whole
    whole = whole * 0.5 / np.reshape([2, 4, 5], (3, 1, 1))
    assert set(placements[:, 2]) == {0, 1}
    for actual, image, (top, left, mirrored) in zip(data, whole, placements, strict=True):
        crop = image[:, top : top + 7, left : left + 7]
        np.testing.assert_allclose(actual, crop[..., ::-1] if mirrored else crop, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 23, 3), (4, 23, 3), (4, 1, 3), (4, 23, 1), (4, 23, 2), (4, 23, 4)])
def test_mirroring_with_any_channels(shape):
    images = random_images(12, shape)
    net = DataNet(data_layer("mirror: true", source=write_dataset("other", images, LABELS), batch=12))
    data = net.take(1)["data"].transpose(0, 2, 3, 1)
    is_mirrored = net.runtime.memory.read(net.layer.batch["placement"])[:, 2] == 1
    assert 0 < is_mirrored.sum() < 12
    images[is_mirrored] = images[is_mirrored, :, ::-1]
    np.testing.assert_array_equal(data, images)


def test_the_cuda_kernel_agrees_when_emulated():
    write_blob("mean", BLOBS.mean(axis=0, keepdims=True))
    layer = data_layer("mean_file: 'mean' rgb: true std_value: [2, 4, 5] crop_size: 8 mirror: true", batch=12)
    with stand_ins():
        emulated = DataNet(layer, device=open_device(DeviceRequest("gpu"))).take(2)
    np.testing.assert_array_equal(emulated["data"], DataNet(layer).take(2)["data"])


def test_the_test_phase_crops_the_centre():
    data = DataNet(data_layer("crop_size: 6"), phase="TEST").take(1)["data"]
    np.testing.assert_array_equal(data, BLOBS[:4, :, 1:7, 3:9])


def test_forcing_channels():
    write_dataset("files", map(encoded, IMAGES[..., 0]), LABELS)
    assert DataNet(data_layer(source="files")).take(1)["data"].shape[1] == 1
    data = DataNet(data_layer("force_color: true", source="files")).take(1)["data"]
    np.testing.assert_array_equal(data, BLOBS[:4, [0, 0, 0]])


def test_image_data(tmp_path):
    write_image_list(tmp_path / "images", IMAGES, LABELS)
    layer = """layer { name: "in" type: "ImageData" top: "data" top: "label" image_data_param {
                 source: "images/list.txt" root_folder: "images/" batch_size: 12 %s } }"""
    np.testing.assert_array_equal(DataNet(layer % "").take(1)["data"], BLOBS)
    assert DataNet(layer % "is_color: false new_height: 4 new_width: 5").take(1)["data"].shape == (
        12,
        1,
        4,
        5,
    )
    skipped = DataNet(layer % "rand_skip: 12", seed=3).take(1)["data"]
    assert any(np.array_equal(skipped, np.roll(BLOBS, shift, axis=0)) for shift in range(1, 12))


def test_a_new_seed_and_position_take_effect_as_on_resuming():
    layer = data_layer("mirror: true", "shuffle: true")
    unbroken = DataNet(layer, seed=5).take(5)["data"]
    resumed = DataNet(layer, seed=6)
    assert resumed.layer.length == 12
    resumed.runtime.job.seed, resumed.layer.position = 5, 8
    np.testing.assert_array_equal(resumed.take(3)["data"], unbroken[8:])


def test_a_shape_stands_in_for_absent_data():
    layer = data_layer("crop_size: 20 mean_file: 'absent'", source="absent")
    net = DataNet(layer, sample_shape=(3, 30, 40))
    assert net.graph.blobs["data"].shape == (4, 3, 20, 20)
    assert net.layer.host_bytes == 5 * 4 * (1200 + 4 + 12 + 8)


def test_a_bad_label_names_its_record():
    loss = """layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                      inner_product_param { num_output: 3 } }
              layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }"""
    with pytest.raises(UserError, match="label 3 of db, key '00000003'"):
        DataNet(data_layer() + loss).take(1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source": "absent"}, "absent: no such file"),
        ({"batch": 0}, "set batch_size"),
        ({"batch": 2**31}, "past the limit"),
        ({"transform": "crop_size: 10"}, "first image is 9 high"),
        ({"transform": "mean_value: [1, 2]"}, "each of the 3 channels"),
        ({"transform": "std_value: 0"}, "above 0"),
        ({"transform": "mean_file: 'mean'"}, r"mean has shape \(1, 3, 2, 2\)"),
        ({"transform": "mean_file: 'mean' mean_value: 1"}, "not both"),
        ({"data": "new_height: 5"}, "make both positive"),
        ({"data": "images_per_class: 3"}, "not a multiple of images_per_class"),
        ({"data": "cache { name: '../up' }"}, "cannot name a cache"),
    ],
)
def test_mistakes_name_the_layer(fields, message):
    write_blob("mean", np.zeros((1, 3, 2, 2), np.float32))
    with pytest.raises(UserError, match=f"layer 'in': .*{message}"):
        DataNet(data_layer(**fields))


def test_memory_data():
    net = DataNet("""layer { name: "in" type: "MemoryData" top: "data" top: "label"
                             memory_data_param { batch_size: 8 channels: 3 height: 9 width: 13 } }""")
    with pytest.raises(UserError, match="set_input_arrays"):
        net.take(1)
    with pytest.raises(UserError, match="11 labels for 12 samples"):
        net.layer.set_arrays(BLOBS, LABELS[1:])
    net.layer.set_arrays(BLOBS, LABELS.reshape(12, 1, 1, 1))
    blobs = net.take(2)
    np.testing.assert_array_equal(blobs["data"], BLOBS[np.arange(16) % 12])
    np.testing.assert_array_equal(blobs["label"], LABELS[np.arange(16) % 12])


def window_layer(fields=""):
    Path("a.png").write_bytes(encoded(IMAGES[0]))
    Path("windows").write_text("# 0\na.png\n3\n9\n13\n3\n2 0.9 0 1 5 6\n4 0.4 0 0 2 2\n3 0.1 7 2 12 7\n")
    return f"""layer {{ name: "in" type: "WindowData" top: "data" top: "label"
        transform_param {{ crop_size: 6 mean_value: 100 mirror: true }}
        window_data_param {{ source: "windows" batch_size: 8 bg_threshold: 0.3 {fields} }} }}"""


def test_window_data():
    blobs = DataNet(window_layer()).take(2)
    assert blobs["label"].tolist() == ([0] * 6 + [2] * 2) * 2
    crops = {0: BLOBS[0, :, 2:8, 7:13] - 100, 2: BLOBS[0, :, 1:7, 0:6] - 100}
    plain = [
        np.array_equal(data, crops[label]) for data, label in zip(blobs["data"], blobs["label"], strict=True)
    ]
    for data, label, is_plain in zip(blobs["data"], blobs["label"], plain, strict=True):
        np.testing.assert_array_equal(data if is_plain else data[..., ::-1], crops[label])
    assert 0 < sum(plain) < 16


def test_a_bad_window_file_names_the_line():
    layer = window_layer()
    Path("windows").write_text("# 0\na.png\n3\n9\n13\n2\n2 0.9 0 1 5 6\n2 0.9 0 1\n")
    with pytest.raises(UserError, match="windows:8: expected"):
        DataNet(layer)


def caffes_blobs(net, passes):
    Path("net.prototxt").write_text(net)
    script = (
        "import caffe, numpy; net = caffe.Net('net.prototxt', caffe.TEST);"
        f"numpy.save('blobs', [net.forward()['data'].copy() for _ in range({passes})])"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(
        [BVLC_CAFFE / "bin/python", "-c", script], check=True, capture_output=True, env=environment
    )
    return np.concatenate(np.load("blobs.npy"))


def distinct(images):
    return np.unique(images.reshape(len(images), -1), axis=0)


@needs_caffe
@pytest.mark.slow
@pytest.mark.parametrize("fields", [None, "context_pad: 1", "context_pad: 2 crop_mode: 'square'"])
def test_the_images_are_those_that_caffe_delivers(fields):
    write_blob("mean", BLOBS.mean(axis=0, keepdims=True))
    transform = "mean_file: 'mean' scale: 0.25 crop_size: 6 mirror: true"
    net = window_layer(fields) if fields else data_layer(transform, "backend: LMDB", batch=12)
    np.testing.assert_array_equal(
        distinct(DataNet(net, "TEST").take(30)["data"]), distinct(caffes_blobs(net, 30))
    )


def test_skip_bad_in_one_of_two_layers_gets_a_warning(capsys):
    masks = """layer { name: "masks" type: "Data" top: "mask" data_param { source: "db" batch_size: 4 } }"""
    DataNet(data_layer() + masks)
    assert "skip_bad" not in capsys.readouterr().err
    DataNet(data_layer(data="skip_bad: true") + masks)
    assert "layer 'masks': skip_bad would part its samples" in capsys.readouterr().err


@pytest.mark.parametrize(("labels", "is_warned"), [(np.arange(12), True), (LABELS, False)])
def test_a_shuffle_window_over_sorted_labels_gets_a_warning(labels, is_warned, capsys):
    write_dataset("other", IMAGES, labels)
    DataNet(data_layer(data="shuffle_window: 2", source="other")).take(1)
    assert ("sorted by label" in capsys.readouterr().err) == is_warned
