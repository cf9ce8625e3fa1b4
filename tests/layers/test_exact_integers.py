"""bfloat16 holds whole numbers only up to 256, yet labels arrive exact along any path that has no product."""

import re

import h5py
import numpy as np
import pytest

from tests.support.cli import run
from tests.support.layers import layer
from tests.support.training import messages

LABELS = np.arange(900, 908)
COLUMN = "reshape_param { shape { dim: [8, 1, 1, 1] } }"

# From `a` to `b`, leaving the values as they are. `sums` comes out of a product, and `zeros` too.
ROUTES = {
    "bias": layer("Power", "power_param { shift: 1 }", "a", "up")
    + layer("Bias", "bias_param { num_axes: 0 filler { value: -1 } }", "up", "b"),
    "bias by a table": layer("Tile", "tile_param { tiles: 2 }", "a", "two")
    + layer("Bias", "bias_param { axis: 0 num_axes: 2 }", "two", "same")
    + layer("Slice", "", "same", "b rest"),
    "scale": layer("Scale", "", "a", "b"),
    "fused": layer("Scale", "scale_param { bias_term: true }", "a", "b") + layer("PReLU", "", "b", "b"),
    "sum with a product": layer("Eltwise", "", "a zeros", "b"),
    "maximum": layer("Eltwise", "eltwise_param { operation: MAX }", "zeros a", "b"),
    "beside features": layer("Concat", "", "zeros a", "both")
    + layer("ReLU", "", "both", "both")
    + layer("Slice", "", "both", "rest b"),
    "pooling": layer("Pooling", "pooling_param { kernel_size: 1 }", "a", "b"),
    "pyramid": layer("SPP", "spp_param { pyramid_height: 1 pool: AVE }", "a", "b"),
    "patches": layer("Im2col", "convolution_param { kernel_size: 1 }", "a", "b"),
    "dropout": layer("Dropout", "dropout_param { dropout_ratio: 0 }", "a", "b"),
    "shuffle": layer("ShuffleChannel", "", "a", "b"),
    "ranks": layer("Gather", "", "a", "all") + layer("Scatter", "", "all", "b"),
    "lookup": layer(
        "Embed", "embed_param { input_dim: 1000 num_output: 1 bias_term: false }", "a", "b"
    ).replace("embed_param", f"blobs {{ data: {list(range(1000))} }} embed_param"),
}

# From the file's `label` and `scores`, or a file of their own, to `given`.
SOURCES = {
    "table": layer("Split", "", "label", "given"),
    "column of a sample": layer("Data", 'data_param { source: "rows.txt" batch_size: 8 }', "", "rows")
    + layer("Slice", "", "rows", "feature given"),
    "likeliest class": layer("ArgMax", "", "scores", "given"),
}

HEAD = "inner_product_param { num_output: 1000 weight_filler { type: 'gaussian' } }"


def train(folder, layers, precision="BF16"):
    """The log of one step, and the outputs in it that are named `result`."""
    with h5py.File(folder / "table.h5", "w") as table:
        table["scores"], table["label"] = np.eye(1000, dtype=np.float32)[LABELS], LABELS
    (folder / "tables.txt").write_text("table.h5\n")
    (folder / "rows.txt").write_text("".join(f"0.5 {label}\n" for label in LABELS))
    data = layer("HDF5Data", 'hdf5_data_param { source: "tables.txt" batch_size: 8 }', "", "scores label")
    (folder / "net.prototxt").write_text(data + layers)
    (folder / "solver.prototxt").write_text(
        f"net: 'net.prototxt' base_lr: 0 lr_policy: 'fixed' max_iter: 1 display: 1 precision: {precision} "
        "snapshot_after_train: false random_seed: 1"
    )
    log = run("train", "--cpu", "--solver", "solver.prototxt").stderr
    return log, {name.strip(): float(value) for name, value in re.findall(r": result(.*?) = (\S+)", log)}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(name, route):
    """The route with names of its own, and an Accuracy that is 1 if it changed no label."""
    layers = layer("Reshape", COLUMN, "given", "a") + route + layer("Accuracy", "", "scores b", "result")
    layers += layer("Silence", "", "rest", "") * ('"rest"' in route)
    shared = ("given", "scores", "zeros")
    return re.sub(
        r'(name|bottom|top): "(\w+)"',
        lambda m: m[0] if m[2] in shared else f'{m[1]}: "{m[2]} {name}"',
        layers,
    )


@pytest.mark.parametrize("source", SOURCES)
def test_labels_arrive_exact(tmp_path, source):
    zeros = layer("InnerProduct", "inner_product_param { num_output: 2 }", "scores", "sums")
    zeros += layer("Slice", "", "sums", "zero other") + layer("Reshape", COLUMN, "zero", "zeros")
    routes = "".join(checked(name, route) for name, route in ROUTES.items())
    log, accuracies = train(tmp_path, SOURCES[source] + zeros + routes)
    assert accuracies == dict.fromkeys(ROUTES, 1)
    assert "BF16" not in "".join(messages(log, "W"))


def test_the_fused_classifier_gets_exact_labels(tmp_path):
    def loss(labels):
        head = layer("InnerProductSoftmaxWithLoss", HEAD, f"scores {labels}", "result")
        return train(tmp_path, layer("Bias", "bias_param { num_axes: 0 }", "label", "moved") + head)[1][""]

    assert loss("moved") == loss("label")


def test_ids_that_leave_the_net_are_exact(tmp_path):
    ids = layer("Bias", "bias_param { num_axes: 0 }", "label", "ids") + layer(
        "Reduction", "", "ids", "result"
    )
    assert train(tmp_path, ids)[1] == {"": LABELS.sum()}


@pytest.mark.parametrize("reader", ["Accuracy", "InnerProductSoftmaxWithLoss"])
def test_labels_out_of_a_product_are_warned_of(tmp_path, reader):
    product = layer("InnerProduct", "inner_product_param { num_output: 2 }", "scores", "sums")
    layers = (
        product
        + layer("Slice", "", "sums", "a b")
        + layer(reader, HEAD * ("Loss" in reader), "scores a", "result")
    )
    warnings = {each: messages(train(tmp_path, layers, each)[0], "W") for each in ("BF16", "FP32")}
    assert [each for each, lines in warnings.items() if "the labels in 'a'" in "".join(lines)] == ["BF16"]
