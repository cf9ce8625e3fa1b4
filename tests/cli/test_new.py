"""`caffepy new` writes nets of insightface's sizes, which fit their data and train."""

import re
from math import prod
from pathlib import Path

import numpy as np
import pytest

from caffepy.diagnose.findings import Subject, findings_by_rule
from caffepy.graph import build_graph
from caffepy.program import Job
from caffepy.recipes.builder import Net
from caffepy.recipes.choices import BACKBONES, MARGINS
from caffepy.schema import parse_net, pb, read_net, read_solver
from caffepy.solver.training import Training
from tests.support.cli import refused, run
from tests.support.data import encoded, random_images, write_dataset
from tests.support.layers import cpu

# As PyTorch counts insightface's modules.
WEIGHTS = {
    "iresnet18": 24_025_600,
    "iresnet34": 34_139_328,
    "iresnet50": 43_590_848,
    "iresnet100": 65_156_160,
    "iresnet200": 118_833_920,
    "mbf": 2_059_520,
    "vit_t": 19_137_792,
    "vit_s": 76_023_296,
    "vit_b": 113_833_472,
    "vit_l": 255_684_352,
}
FACES = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [4, 3, 112, 112] } } }'


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(labels=(0, 1, 2, 3) * 4, name="photos", channels=3, as_files=True, backend="lmdb"):
    images = random_images(len(labels), (12, 12, channels))
    return write_dataset(name, map(encoded, images) if as_files else images, labels, backend)


def findings(solver):
    return findings_by_rule(Subject.of_training(Training(read_solver(solver), Job(cpu().target, dry=True))))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_weights_are_as_many_as_in_insightface(backbone):
    net = Net(backbone, "")
    BACKBONES[backbone].add_layers(net, "data")
    assert max(map(len, net.lines)) <= 110
    graph = build_graph(parse_net(FACES + net.text()), pb.NetState(), Job(cpu().target, dry=True))
    assert graph.blob("embedding").shape == (4, 512)
    assert sum(prod(each.shape) for each in graph.parameters if not each.is_statistic) == WEIGHTS[backbone]


def test_classes_and_steps_are_counted_from_the_data():
    run("new", "faces", "--data", photos([0, 1, 2] * 14), "--ranks", 2, "--batch-size", 4, "--epochs", 3)
    data, *_, head = read_net("faces/net.prototxt").layer
    solver = read_solver("faces/solver.prototxt")
    assert (data.data_param.batch_size, head.inner_product_param.num_output) == (4, 3)
    assert (solver.max_epochs, solver.snapshot) == (3, 3 * (42 // 8))
    assert solver.base_lr == pytest.approx(0.1 * 8 / 1024, rel=1e-2)


@pytest.mark.parametrize(
    ("backbone", "loss", "channels", "as_files"),
    [
        *(("iresnet18", loss, 3, True) for loss in MARGINS),
        ("iresnet18", "arcface", 1, True),
        ("mbf", "arcface", 1, False),
        ("vit_t", "arcface", 3, False),
    ],
)
def test_what_it_writes_gives_no_finding(backbone, loss, channels, as_files):
    source = photos(channels=channels, as_files=as_files)
    run("new", "faces", "--data", source, "--backbone", backbone, "--loss", loss)
    assert findings("faces/solver.prototxt") == {}


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["mbf", "vit_t"])
def test_it_learns(backbone):
    run("new", "faces", "--data", photos([0, 1, 2, 3]), "--backbone", backbone, "--epochs", 4)
    solver = Path("faces/solver.prototxt")
    solver.write_text(solver.read_text() + "random_seed: 1")
    log = run("train", "--cpu", "--solver", solver).stderr
    first, *_, last = map(float, re.findall(r"Iteration \d+.*, loss = (\S+)", log))
    assert last < 0.9 * first
    assert Path(f"faces/snapshots/{backbone}_iter_4.caffemodel").exists()


def test_the_help_and_a_wrong_name_list_the_choices():
    for flag, known in [("--backbone", BACKBONES), ("--loss", MARGINS)]:
        assert ", ".join(known) in run("new", "--help").stdout
        assert ", ".join(known) in run("new", "faces", "--data", "photos", flag, "vit", status=2).stderr


def test_names_stay_as_they_were_typed():
    name = 'Zoë\'s "photos" \\n\n\t\x01 name: x layer # ' + "long " * 20
    run("new", f"{name} net", "--data", photos(name=f"{name} data"), "--backbone", "iresnet18")
    solver = read_solver(f"{name} net/solver.prototxt")
    assert read_net(solver.net).layer[0].data_param.source == f"{name} data"


@pytest.mark.parametrize("name", ["net.prototxt", "solver.prototxt"])
def test_no_file_is_replaced(name):
    Path(name).write_text("mine")
    assert f"{name}: this file exists" in refused("new", ".", "--data", photos())
    assert {path.name: path.read_text() for path in Path().glob("*.prototxt")} == {name: "mine"}


def test_joined_sets_are_kept_apart_or_warned_of():
    joined = f"{photos(name='first')},{photos([0, 1], name='second')}"
    assert "--label-offset" in run("new", "merged", "--data", joined).stderr
    assert "--label-offset" not in run("new", "faces", "--data", joined, "--label-offset", "0,4").stderr
    data, *_, head = read_net("faces/net.prototxt").layer
    assert (data.data_param.label_offset, head.inner_product_param.num_output) == ([0, 4], 6)


def test_gaps_in_the_labels_are_pointed_out():
    assert "reach 900, but only 2 of them occur" in run("new", "faces", "--data", photos([0, 900] * 2)).stderr
    assert read_net("faces/net.prototxt").layer[-1].inner_product_param.num_output == 901


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        ([0, 1, -1, 2], [], "its label is -1"),
        ([0, 1, 0.5, 2], [], "its label is 0.5"),
        ([3, 3, 3, 3], [], "every sample has the label 3"),
        ([0, 1, 2, 3], ["--ranks", 2], "4 samples do not fill a batch of 4 on 2 rank(s)"),
        ([0, 1, 2, 3], ["--batch-size", 2], "too small for BatchNorm"),
    ],
)
def test_what_cannot_train_is_refused(labels, flags, message):
    source = photos(labels, name="photos.h5", as_files=False, backend="hdf5")
    assert message in refused("new", "faces", "--data", source, *flags)
    assert not Path("faces").exists()


def test_samples_that_are_not_photos_are_refused():
    source = write_dataset("features", np.ones((4, 1, 1, 9), np.float32), range(4))
    assert "9 channel(s) of float32" in refused("new", "faces", "--data", source)
