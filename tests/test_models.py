"""Every model that models/generate.py writes trains with its solver, and exports to both formats."""

import runpy
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from caffepy.schema import read_net, read_solver, to_text
from caffepy.weights import read_weights
from tests.interchange.runtimes import assert_matches, in_caffe, in_caffepy, in_onnxruntime
from tests.support.cli import run
from tests.support.paths import ROOT, needs_caffe

# The channels and size of the stored images, the deployed blob, and the millions of weights before it.
MODELS = {
    "quickstart": (3, 36, "logits", 0.03),
    "lenet": (1, 28, "logits", 0.43),
    "resnet20": (3, 32, "logits", 0.27),
    "resnet50": (3, 32, "logits", 25.53),
    "face20": (3, 32, "embedding", 24.51),
    "iresnet50": (3, 32, "embedding", 43.58),
    "arcface_torch": (3, 32, "embedding", 43.58),
    "mobilefacenet": (3, 32, "embedding", 0.99),
    "omniglot": (1, 32, "embedding", 0.37),
}
LARGE = ("resnet50", "face20", "iresnet50", "arcface_torch", "mobilefacenet")


def test_the_nets_are_current_and_wrapped(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "models")
    texts = runpy.run_path(str(ROOT / "models" / "generate.py"))["prototxts"]()
    assert [path.parent.name for path in texts if path.name == "net.prototxt"] == list(MODELS)
    for path, text in texts.items():
        assert path.read_text() == text, "run python models/generate.py"
        assert max(map(len, text.splitlines())) <= 110


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE)) for name in MODELS]
)
def trained(request, tmp_path_factory):
    """The model after two small steps on random images, with inputs and its own outputs for them."""
    channels, size, blob, millions = MODELS[request.param]
    folder, random = tmp_path_factory.mktemp(request.param), np.random.default_rng(0)
    for index in range(6):
        (folder / "photos" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (size, size, channels), np.uint8)
        cv2.imwrite(f"{folder}/photos/{index % 2}/{index}.png", pixels)
    run("convert_imageset", f"--gray={channels == 1}", folder / "photos", folder / "lmdb")
    run("make_pairs", folder / "photos", folder / "photos" / "pairs.txt", "--count", 2)

    net = read_net(ROOT / "models" / request.param / "net.prototxt")
    for layer in net.layer:
        if layer.type == "Data":
            layer.data_param.source, layer.data_param.batch_size = str(folder / "lmdb"), 3
        if layer.name == "head":
            layer.inner_product_param.num_output = 30
    solver = read_solver(ROOT / "models" / request.param / "solver.prototxt")
    assert solver.net in ("net.prototxt", f"models/{request.param}/net.prototxt")
    solver.net, solver.snapshot_prefix, solver.metrics_file = f"{folder}/net.prototxt", f"{folder}/run", ""
    solver.max_iter, solver.test_interval, solver.test_initialization, solver.random_seed = 2, 2, False, 1
    for entry in solver.verification:
        entry.pairs, entry.images = f"{folder}/photos/pairs.txt", ""
    (folder / "net.prototxt").write_text(to_text(net))
    (folder / "solver.prototxt").write_text(to_text(solver))
    log = run("train", "--cpu", "--solver", folder / "solver.prototxt").stderr
    is_scored = bool(solver.test_iter or solver.verification)
    assert ("accuracy = " in log.partition("Snapshotting")[2]) == is_scored

    weights = folder / "run_iter_2.caffemodel"
    inputs, expected = in_caffepy(solver.net, blob, weights)
    assert np.abs(expected[0] - expected[1]).max() > 2e-3 * np.abs(expected).max(), "the input must matter"
    export = ("export", "--cpu", "--model", solver.net, "--weights", weights, "--blob", blob, "--output")
    return SimpleNamespace(
        folder=folder, export=export, blob=blob, inputs=inputs, expected=expected, millions=millions
    )


def test_onnx_export(trained):
    pytest.importorskip("onnx")
    run(*trained.export, trained.folder / "export.onnx")
    assert_matches(in_onnxruntime(trained.folder / "export.onnx", trained.inputs), trained.expected)


@needs_caffe
def test_caffe_export(trained):
    output = trained.folder / "export.caffemodel"
    run(*trained.export, output)
    assert_matches(*in_caffe([(output, trained.blob, trained.inputs)]), trained.expected)
    count = sum(np.prod(blob.shape) for blobs in read_weights(output).values() for blob in blobs)
    assert round(count / 1e6, 2) == trained.millions
