import json
import pickle

import cv2
import numpy as np
import pytest

from caffepy.graph import build_graph
from caffepy.inference.backbone import Backbone
from caffepy.inference.pairs import read_pairs
from caffepy.inference.scores import distances, score
from caffepy.net.freezing import read_frozen
from caffepy.net.preprocessing import PhotoReader
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.schema import pb, read_net
from caffepy.weights import write_blob
from tests.support.cli import refused, run, spawn
from tests.support.layers import cpu
from tests.support.traces import trace_forward
from tests.support.training import messages, saved_weights, write_images, write_job

PIXELS = """
layer { name: "input" type: "Input" top: "data" input_param { shape { dim: [1, 3, 12, 14] } } }
layer { name: "same" type: "ReLU" bottom: "data" top: "pixels" relu_param { negative_slope: 1 } }
"""
VERIFY = (
    "verify",
    "--cpu",
    "--model",
    "pixels.prototxt",
    "--blob",
    "pixels",
    "--pairs",
    "pairs.txt",
    "--json",
)


@pytest.fixture(autouse=True)
def people(tmp_path, monkeypatch):
    """Five people, whose photos are a colour of their own under much noise."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for person in "abcde":
        (tmp_path / person).mkdir()
        colour = random.uniform(100, 150, 3)
        for index in range(5):
            cv2.imwrite(f"{person}/{index}.png", np.uint8(colour + random.uniform(-100, 100, (12, 14, 3))))
    run("make_pairs", ".", "pairs.txt")
    (tmp_path / "pixels.prototxt").write_text(PIXELS)


@pytest.mark.parametrize("mirror", [True, False])
def test_scores_are_those_of_the_embeddings(mirror):
    pairs = read_pairs("pairs.txt")
    photos = np.array([cv2.imread(photo.place) for photo in pairs.photos]) - [120.0, 125.0, 130.0]
    rows = (photos + mirror * photos[:, :, ::-1]).reshape(len(photos), -1)
    expected = score(distances(rows, pairs.pairs), pairs.same, 10)
    printed = run(*VERIFY, "--mean", "120,125,130", f"--mirror={mirror}", "--batch-size", 7).stdout
    assert json.loads(printed) == {**expected.as_json(), "pairs": 100}
    assert 0.6 < expected.auc < 1


def test_a_bin_file_on_three_ranks_gives_the_same(tmp_path):
    pairs = read_pairs("pairs.txt")
    images = [pairs.photos[index].read() for index in pairs.pairs.flat]
    (tmp_path / "set.bin").write_bytes(pickle.dumps((images, pairs.same.tolist())))
    together = spawn(*VERIFY, "--pairs", "set.bin", "--plot", "roc.png", ranks=3)
    assert together.stdout == run(*VERIFY).stdout
    assert cv2.imread("roc.png").std() > 0


@pytest.mark.parametrize(
    ("transform", "sizing"),
    [
        ("crop_size: 7 rgb: true mean_value: [1, 2, 3] std_value: [4, 5, 6] scale: 0.5", ""),
        ('crop_size: 8 rgb: true mean_file: "mean.binaryproto"', "new_height: 9 new_width: 11"),
        ("mean_value: 100", "is_color: false new_height: 20 new_width: 6"),
    ],
)
def test_photos_are_prepared_as_the_data_layer_does_it(tmp_path, transform, sizing):
    write_blob("mean.binaryproto", np.random.default_rng(0).random((1, 3, 9, 11), np.float32))
    (tmp_path / "list.txt").write_text("a/0.png 0\n")
    (tmp_path / "net.prototxt").write_text(
        f'layer {{ name: "data" type: "ImageData" top: "data" transform_param {{ {transform} }}'
        f' image_data_param {{ source: "list.txt" {sizing} }} }}'
    )
    device = cpu()
    runtime = Runtime(device, Job(device.target))
    graph = build_graph(read_net("net.prototxt"), pb.NetState(phase=pb.TEST), runtime.job)
    forward = trace_forward(graph)
    executable = runtime.load(forward.program)
    graph.data_layers[0].feed(runtime)
    executable.run()
    graph.close()

    backbone = Backbone.of(read_frozen("net.prototxt", ["data"], pb.NetState()), "data", runtime.job)
    reader = PhotoReader(backbone.preprocessing, backbone.inputs["data"][1:])
    prepared = reader.normalised(reader.pixels((tmp_path / "a" / "0.png").read_bytes()))
    np.testing.assert_allclose(prepared, executable.read(forward.blobs["data"])[0], atol=1e-4)


def test_verification_in_training_equals_verify_and_leaves_training_alone(tmp_path):
    source = write_images(tmp_path / "lmdb")
    entry = '{ name: "held out" pairs: "pairs.txt" blob: "fc" }'
    fields = {"test_interval": 10, "verification": entry, "metrics_file": "'metrics.jsonl'"}
    log = spawn("train", "--cpu", "--solver", write_job("with", source, 4, **fields), ranks=2).stderr
    spawn("train", "--cpu", "--solver", write_job("without", source, 4), ranks=2)
    assert np.array_equal(*(saved_weights(f"{job}/run_iter_20.caffemodel") for job in ("with", "without")))

    assert sum(line.startswith("Verification of held out at") for line in messages(log)) == 3
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    trained = ("--model", "with/net.prototxt", "--weights", "with/run_iter_20.caffemodel", "--blob", "fc")
    scores = json.loads(run(*VERIFY, *trained).stdout)
    assert (last["iteration"], last["scope"]) == (20, "verification/held out")
    assert (last["values"]["accuracy"], last["values"]["auc"]) == (scores["accuracy"], scores["auc"])


def test_the_best_verification_is_that_of_the_kept_averages(tmp_path):
    fields = {"test_interval": 5, "test_initialization": "false", "metrics_file": "'metrics.jsonl'"}
    fields |= {"verification": '{ pairs: "pairs.txt" blob: "fc" }', "ema_decay": 0.9}
    solver = write_job("job", write_images(tmp_path / "lmdb"), **fields)
    run("train", "--cpu", "--solver", solver, "--set", "snapshot_best=verification/pairs/auc")
    entries = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    best = max(entries, key=lambda entry: entry["values"]["auc"])
    averaged = f"job/run_best_iter_{best['iteration']}_ema.caffemodel"
    scores = run(*VERIFY, "--model", "job/net.prototxt", "--weights", averaged, "--blob", "fc").stdout
    assert json.loads(scores)["auc"] == best["values"]["auc"]


def test_a_damaged_photo_is_named_before_training_starts(tmp_path):
    (tmp_path / "c" / "2.png").write_bytes(b"not a picture")
    assert refused(*VERIFY).startswith("c/2.png: it is not an image")
    entry = '{ pairs: "pairs.txt" blob: "fc" }'
    fields = {"test_interval": 10, "test_initialization": "false", "verification": entry, "display": 1}
    solver = write_job("job", write_images(tmp_path / "lmdb"), **fields)
    log = run("train", "--cpu", "--solver", solver, status=1).stderr
    assert "c/2.png" in log
    assert "Iteration" not in log


def test_the_dry_run_counts_verification_without_reading_its_pairs(tmp_path):
    source = write_images(tmp_path / "lmdb")
    fields = {"test_interval": 10, "verification": '{ pairs: "absent.bin" blob: "fc" }'}
    plain, verified = (
        json.loads(run("dry-run", "--cpu", "--json", "--solver", solver).stdout)
        for solver in (write_job("without", source), write_job("with", source, **fields))
    )
    assert verified["test_nets"] > plain["test_nets"]
