"""Memory and work grow no faster than the job. Each test counts bytes or calls at two sizes."""

import cProfile
import json
import os
import pstats
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import caffepy as caffe
from caffepy.data.order.orders import Windowed
from caffepy.errors import UserError
from caffepy.inference.pairs import read_pairs
from caffepy.net import programs
from caffepy.program import error_sites
from caffepy.report.curves import Curve, read_curves
from caffepy.report.figures import plot_runs
from caffepy.schema import prototxt
from caffepy.solver.snapshots.folder import SnapshotFolder
from tests.support.cli import run
from tests.support.data import random_images, write_image_list
from tests.support.layers import layer

INPUT = layer("Input", "input_param { shape { dim: [1, 3, 8, 10] } shape { dim: 1 } }", "", "data label")
DEVICES = ("--cpu", "--gpu=0")
LOSS = layer("SoftmaxWithLoss", "", "fc label", "loss")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        prototxt, "MAX_BYTES", 30_000
    )  # Reading reserves this much, which would hide any peak.


def product(width):
    fields = f"inner_product_param {{ num_output: {width} weight_filler {{ type: 'xavier' }} }}"
    return layer("InnerProduct", fields, "data", "fc", "fc")


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return pstats.Stats(profile).total_calls


def slope(cost, small, large):
    """What each further unit costs."""
    cost(small)  # imports, and fills caches
    return (cost(large) - cost(small)) / (large - small)


def write_pairs(count, photos=20):
    write_image_list(Path("photos"), random_images(photos), range(photos))
    lines = (f"photos/{n % photos}.png photos/{n * 7 // 3 % photos}.png {n % 2}\n" for n in range(count))
    Path("pairs.txt").write_text("".join(lines))


def test_a_verified_pair_costs_a_few_words_and_not_its_embeddings():
    Path("net").write_text(INPUT + layer("ReLU", "", "data", "pixels"))

    def cost(count):
        write_pairs(count)
        return peak_bytes(
            run, "verify", "--cpu", "--model", "net", "--blob", "pixels", "--pairs", "pairs.txt"
        )

    assert 5 < slope(cost, 8000, 16_000) < 40


def planned_and_real(net, fields=""):
    """The dry run's tables, and the most that training allocates."""
    fields += " snapshot_after_train: false"
    Path("solver").write_text(f"net_param {{ {net} }} base_lr: 0 lr_policy: 'fixed' max_iter: 1 {fields}")
    cpu, gpu = (
        json.loads(run("dry-run", "--solver", "solver", "--json", device).stdout) for device in DEVICES
    )
    real = peak_bytes(run, "train", "--cpu", "--solver", "solver")
    return np.array([cpu["tables"], cpu["peak"], gpu["host_peak"], gpu["peak"], real])


def assert_planned(growth):
    tables, peak, host_peak, gpu_peak, real = growth
    assert tables == peak == host_peak == pytest.approx(real, rel=0.25)
    assert gpu_peak == 0


def test_the_dry_run_counts_the_table_of_images_per_class():
    def cost(samples):
        with h5py.File("set.h5", "w") as file:
            file["data"], file["label"] = np.zeros((samples, 1, 1, 1), np.uint8), np.arange(samples) % 2
        source = "data_param { source: 'set.h5' batch_size: 4 images_per_class: 2 }"
        return planned_and_real(layer("Data", source, "", "data label") + product(2) + LOSS)

    assert_planned(slope(cost, 300_000, 900_000))


def test_the_dry_run_counts_the_index_of_a_source():
    write_pairs(2)

    def cost(samples):
        Path("list").write_text("".join(f"photos/{n % 10}.png {n % 2}\n" for n in range(samples)))
        source = "image_data_param { source: 'list' batch_size: 4 }"
        return planned_and_real(layer("ImageData", source, "", "data label") + product(2) + LOSS)

    tables, peak, host_peak, _, real = slope(cost, 1000, 4000)
    # A list this short is indexed again for the checks, and held whole meanwhile.
    assert tables == peak == host_peak < real < 5 * tables


def test_the_dry_run_counts_the_embeddings_of_verification():
    def cost(photos):
        write_pairs(photos, photos)
        return planned_and_real(
            INPUT + product(2048) + LOSS, "test_interval: 1 verification { pairs: 'pairs.txt' blob: 'fc' }"
        )

    assert_planned(slope(cost, 60, 120))


def test_a_listed_photo_is_looked_for_once(monkeypatch):
    write_pairs(500)
    looked_for = []
    monkeypatch.setattr(os.path, "isfile", lambda path: not looked_for.append(path))
    assert len(read_pairs("pairs.txt").photos) == len(looked_for) == 20


def test_timing_keeps_no_spans_and_traces_them_all():
    Path("net").write_text(INPUT + product(2) + LOSS)

    def cost(iterations):
        return peak_bytes(
            run, "time", "--cpu", "--model", "net", "--iterations", iterations, "--trace", "out"
        )

    assert 0 < slope(cost, 300, 900) < 400  # The test holds the log, which has a line for each.
    names = [event["name"] for event in json.loads(Path("out").read_text())["traceEvents"]]
    assert names.count("fc forward") == names.count("fc backward") == 300


def test_pruning_costs_the_same_for_each_snapshot():
    def cost(count):
        for iteration in range(count):
            for suffix in ("solverstate", "solverstate.0.npy", "caffemodel", "caffemodel.1.diff.npy"):
                Path(f"run_iter_{iteration}.{suffix}").touch()
        made = calls(SnapshotFolder("run").prune, 2, count)
        left = [int(path.name.split(".")[0].removeprefix("run_iter_")) for path in Path().iterdir()]
        assert sorted(left) == [count - 2] * 4 + [count - 1] * 4
        for path in Path().iterdir():
            path.unlink()
        return made

    assert slope(cost, 30, 90) < 1.1 * slope(cost, 10, 30)


def test_an_epoch_lays_out_its_shards_once():
    order = Windowed(np.full(100_000, 10), seed=0, global_batch=8, window=10)
    assert peak_bytes(order.at, np.arange(8)) > 800_000
    assert peak_bytes(order.at, np.arange(8, 16)) < 50_000


def test_a_logged_value_costs_a_few_words():
    def cost(count):
        Path("log").write_text("".join(f"Iteration {n} (9 iter/s), loss = 0.{n}\n" for n in range(count)))
        return peak_bytes(read_curves, "log")

    assert slope(cost, 2000, 10_000) < 70


def test_a_long_curve_is_drawn_with_few_points_and_all_its_spikes(monkeypatch):
    from matplotlib.axes import Axes

    drawn, plot = [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda axes, x, y, *more, **style: drawn.append(y) or plot(axes, x, y))
    values = np.random.default_rng(0).random(200_000)
    values[[777, 123_456]] = 9, -9
    plot_runs({"run": {("train", "loss"): Curve(np.arange(200_000.0), values)}}, "out.svg")
    assert len(drawn[0]) < 5000
    assert {9, -9, values[0], values[-1]} <= set(drawn[0])


def test_new_shapes_leave_no_error_sites_behind(monkeypatch):
    monkeypatch.setattr(programs, "_MOST_LAYERS", 0)
    monkeypatch.setattr(error_sites, "_RETIRED_PROGRAMS", 2)
    Path("net").write_text(INPUT + product(2) + LOSS)
    net, sites = caffe.Net("net", caffe.TEST), []
    for rows in [*range(1, 30), 1]:
        net.blobs["data"].reshape(rows, 3, 8, 10)
        net.blobs["label"].reshape(rows)
        net.forward()
        sites.append(len(net._net.runtime.job.error_sites))
    assert sites[0] < sites[15] == sites[-1]
    net.blobs["label"].data[0] = 7
    with pytest.raises(UserError, match="label 7"):
        net.forward()


def write_deep_net(depth):
    text = layer("Input", "input_param { shape { dim: [2, 4] } shape { dim: 2 } }", "", "x0 label")
    for n in range(depth):
        text += layer("InnerProduct", "inner_product_param { num_output: 4 }", f"x{n}", f"y{n}", f"fc{n}")
        text += layer("ReLU", "", f"y{n}", f"z{n}", f"relu{n}")
        text += layer("Dropout", "", f"z{n}", f"x{n + 1}", f"drop{n}")
        text += layer("SoftmaxWithLoss", "", f"y{n} label", f"loss{n}", f"loss{n}")
    Path("net").write_text(text)
    Path("solver").write_text("net: 'net' base_lr: 0 lr_policy: 'fixed' iter_size: 2")


def plan(_):
    return calls(run, "dry-run", "--cpu", "--solver", "solver")


def export(depth):
    caffe.Net("net", caffe.TEST).save("weights")
    words = f"export --cpu --model net --weights weights --blob x{depth} --output out{depth}.caffemodel"
    return calls(run, *words.split())


def forward_layer_by_layer(_):
    net = caffe.Net("net", caffe.TEST)

    def one_pass():
        for name in net.layer_dict:
            net.forward(start=name, end=name)

    one_pass()
    return calls(one_pass)


@pytest.mark.parametrize("job", [plan, export, forward_layer_by_layer])
def test_a_layer_costs_the_same_in_a_deep_net(job):
    def cost(depth):
        write_deep_net(depth)
        return job(depth)

    cost(1)  # imports
    shallow, middling, deep = map(cost, (5, 10, 40))
    assert (deep - middling) / 30 < 1.02 * (middling - shallow) / 5
