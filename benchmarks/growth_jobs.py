"""The jobs of growth.py. Each writes its files for a size into the working folder, and gives its command."""

import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import h5py
import lmdb
import numpy as np

from caffepy.schema import pb

CAFFEPY = [sys.executable, "-m", "caffepy"]
TRAINED = "--cpu --model net.prototxt --weights run_iter_1.caffemodel"
TO_ONNX = f"export {TRAINED} --blob fc --output out.onnx"
INPUT = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [16, 3, 8, 8] } } }\n'
LABEL = 'layer { name: "label" type: "Input" top: "label" input_param { shape { dim: 16 } } }\n'
NOISE = """layer { name: "data" type: "DummyData" top: "data" top: "label" dummy_data_param {
  shape { dim: [16, 3, 8, 8] } shape { dim: 16 } data_filler { type: "gaussian" } data_filler { } } }
"""


class Axis(NamedTuple):
    job: str
    name: str
    usual: int
    prepare: Callable[[int], list[str]]


def command(line: str) -> list[str]:
    return [*CAFFEPY, *shlex.split(line)]


def write_net(data: str = NOISE, layers: int = 1, width: int = 10) -> None:
    """A row of products, the last of which is `fc`, and a loss."""
    names = ["data", *(f"fc{number}" for number in range(1, layers)), "fc"]
    products = "".join(
        f'layer {{ name: "{top}" type: "InnerProduct" bottom: "{bottom}" top: "{top}"\n'
        f'  inner_product_param {{ num_output: {width} weight_filler {{ type: "xavier" }} }} }}\n'
        for bottom, top in pairwise(names)
    )
    loss = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }\n'
    Path("net.prototxt").write_text(data + products + loss)


def train(iterations: int = 20, fields: str = "", flags: str = "") -> list[str]:
    fixed = 'net: "net.prototxt" base_lr: 1e-7 lr_policy: "fixed" solver_mode: CPU snapshot_prefix: "run"'
    Path("solver.prototxt").write_text(f"{fixed} max_iter: {iterations} {fields}")
    return command(f"train --solver solver.prototxt {flags}")


def data_layer(source: str, fields: str = "", kind: str = "Data", message: str = "data_param") -> str:
    return (
        f'layer {{ name: "data" type: "{kind}" top: "data" top: "label"\n'
        f'  {message} {{ source: "{source}" batch_size: 16 {fields} }} }}\n'
    )


def png(seed: int) -> bytes:
    return cv2.imencode(".png", np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8))[
        1
    ].tobytes()


def write_photos(count: int, each: int = 10) -> list[str]:
    names = [f"photos/{number // each}/{number}.png" for number in range(count)]
    for number, name in enumerate(names):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        Path(name).write_bytes(png(number))
    return names


def write_list(samples: int) -> str:
    names = write_photos(100)
    Path("list.txt").write_text("".join(f"{names[row % 100]} {row % 10}\n" for row in range(samples)))
    return "list.txt"


def write_lmdb(samples: int) -> str:
    datums = [pb.Datum(channels=3, height=8, width=8, data=bytes(192), label=label) for label in range(10)]
    with lmdb.open("lmdb", map_size=1 << 36) as database, database.begin(write=True) as transaction:
        for row in range(samples):
            transaction.put(b"%08d" % row, datums[row % 10].SerializeToString(), append=True)
    return "lmdb"


def write_hdf5(samples: int) -> str:
    with h5py.File("set.h5", "w") as file:
        file["data"] = np.zeros((samples, 1, 1, 1), np.uint8)
        file["label"] = np.arange(samples, dtype=np.int32) % 10
    return "set.h5"


def write_table(samples: int) -> str:
    Path("set.csv").write_text("".join(f"0.5,1.5,2.5,{row % 10}\n" for row in range(samples)))
    return "set.csv"


def write_shards(count: int) -> str:
    with tarfile.open("0.tar", "w") as shard:
        for row in range(10):
            for suffix, content in (("png", png(row)), ("cls", b"%d" % row)):
                member = tarfile.TarInfo(f"{row}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    for number in range(1, count):
        shutil.copy("0.tar", f"{number}.tar")
    return "*.tar"


def write_pairs(pairs: int, photos: int) -> None:
    names = write_photos(photos)
    with open("pairs.txt", "w") as file:
        file.writelines(
            f"{names[row % photos]} {names[row * 7 // 3 % photos]} {row % 2}\n" for row in range(pairs)
        )


def run_on_net(line: str, data: str = NOISE, layers: int = 1, width: int = 10) -> list[str]:
    write_net(NOISE, layers, width)
    training = train(1)
    if "--weights" in line:
        subprocess.run(training, check=True, capture_output=True)
    write_net(data, layers, width)
    return command(line)


def on_layers(line: str, layers: int) -> list[str]:
    return run_on_net(line, layers=layers)


def on_classes(line: str, classes: int) -> list[str]:
    return run_on_net(line, data_layer(write_lmdb(160)), width=classes)


def on_samples(line: str, samples: int) -> list[str]:
    return run_on_net(line, data_layer(write_lmdb(samples)))


def on_iterations(line: str, iterations: int) -> list[str]:
    return run_on_net(f"{line} --iterations {iterations}", layers=5)


def train_on(write: Callable[[int], str], fields: str, size: int) -> list[str]:
    write_net(data_layer(write(size), fields))
    return train()


def train_on_list(samples: int) -> list[str]:
    write_net(data_layer(write_list(samples), "shuffle: true", "ImageData", "image_data_param"))
    return train()


def train_long(iterations: int) -> list[str]:
    write_net(data_layer(write_lmdb(1000), "shuffle: true"))
    return train(iterations, "display: 10 metrics_file: 'run.jsonl' test_iter: 1 test_interval: 50")


def train_with_long_test(batches: int) -> list[str]:
    write_net()
    return train(1, f"test_iter: {batches} test_interval: 1")


def train_with_verification(pairs: int, photos: int) -> list[str]:
    write_pairs(pairs, photos)
    write_net(width=512)
    return train(
        1, 'test_interval: 1 test_initialization: false verification { pairs: "pairs.txt" blob: "fc" }'
    )


def train_on_ranks(ranks: int) -> list[str]:
    write_net(layers=5)
    return [str(Path(sys.executable).with_name("mpirun")), "-np", str(ranks), *train()]


def train_among_snapshots(count: int) -> list[str]:
    write_net()
    for iteration in range(1, count + 1):
        for kind in ("caffemodel", "solverstate"):
            Path(f"run_iter_{iteration}.{kind}").touch()
    return train(count + 1, "snapshot_keep: 2")


def train_saving_often(snapshots: int) -> list[str]:
    write_net()
    return train(snapshots, "snapshot: 1")


def plan_for_ranks(ranks: int) -> list[str]:
    write_net(layers=10)
    return command(f"dry-run --gpu 0 --model net.prototxt --ranks {ranks}")


def verify(pairs: int, photos: int) -> list[str]:
    write_pairs(pairs, photos)
    return run_on_net(f"verify {TRAINED} --blob fc --pairs pairs.txt", width=512)


def verify_templates(pairs: int, photos: int, templates: int) -> list[str]:
    """In the layout of IJB-C. The lists name a hundred photos again and again."""
    names = write_photos(100)
    os.mkdir("meta")
    points = "2.7 3.7 5.3 3.7 4 5.1 3 6.6 5 6.6"
    lists = {
        "name_5pts_score": (f"{names[row % 100]} {points} 0.9\n" for row in range(photos)),
        "face_tid_mid": (f"{names[row % 100]} {row % templates} {row // 3}\n" for row in range(photos)),
        "template_pair_label": (
            f"{row % templates} {row * 7 // 3 % templates} {row % 800 == 0:d}\n" for row in range(pairs)
        ),
    }
    for ending, lines in lists.items():
        with open(f"meta/ijbc_{ending}.txt", "w") as file:
            file.writelines(lines)
    return run_on_net(f"verify {TRAINED} --blob fc --ijb . --images .", width=512)


def embed(photos: int) -> list[str]:
    write_photos(photos)
    return run_on_net(f"embed {TRAINED} --blob fc photos --output out.h5", width=512)


def identify(gallery_rows: int) -> list[str]:
    for name, rows in (("gallery", gallery_rows), ("probes", 1000)):
        with h5py.File(f"{name}.h5", "w") as file:
            file.attrs.update(format="caffepy embeddings", version=1)
            file["embeddings"] = np.random.default_rng(rows).random((rows, 512), np.float32)
            file["names"], file["labels"] = list(map(str, range(rows))), np.arange(rows)
    return command("identify --gallery gallery.h5 --probes probes.h5")


def make_pairs(pairs: int, photos: int) -> list[str]:
    write_photos(photos, each=1000 if pairs > photos else 10)
    return command(f"make_pairs photos pairs.txt --count {pairs}")


def convert_images(samples: int) -> list[str]:
    return command(f"convert_imageset ./ {write_list(samples)} out --shuffle")


def convert_shards(count: int) -> list[str]:
    return command(f"convert_dataset {write_shards(count)} out --backend webdataset --shard-size 10")


def warm_cache(samples: int) -> list[str]:
    write_net(data_layer(write_list(samples), "cache { }", "ImageData", "image_data_param"))
    return command("cache warm --model net.prototxt")


def import_onnx(layers: int) -> list[str]:
    subprocess.run(on_layers(TO_ONNX, layers), check=True, capture_output=True)
    return command("import out.onnx --output imported")


def plot(lines: int) -> list[str]:
    losses = np.random.default_rng(0).random(lines)
    prefix = "I0102 03:04:05.678901  4242 solver.cpp:218] Iteration"
    Path("log").write_text("".join(f"{prefix} {at}, loss = {loss:g}\n" for at, loss in enumerate(losses)))
    return command("plot log --output curves.png")


def script(body: str, size: int, layers: int = 3) -> list[str]:
    write_net(INPUT + LABEL, layers)
    start = f"import caffepy, numpy; caffepy.set_mode_cpu(); size = {size}"
    return [sys.executable, "-c", f"{start}\nnet = caffepy.Net('net.prototxt', caffepy.TRAIN)\n{body}"]


FORWARD_ALL = "net.forward_all(['fc'], data=numpy.zeros((size, 3, 8, 8), 'f4'), label=numpy.zeros(size))"
PASSES = "for _ in range(size): net.forward(); net.backward(); net.blobs['fc'].diff; net.clear_param_diffs()"
# Every sample has 192 values, so the shapes are all new but all small.
NEW_SHAPES = """sides = range(1, 193)
samples = [(c, h, 192 // c // h) for c in sides for h in sides if 192 % (c * h) == 0]
for number in range(size):
    rows, kind = divmod(number, len(samples))
    net.blobs['data'].reshape(rows + 1, *samples[kind]); net.blobs['label'].reshape(rows + 1)
    net.forward()"""
NEW_NETS = "for _ in range(size): caffepy.Net('net.prototxt', caffepy.TEST).forward()"
EVERY_BLOB = "net.forward(); net.backward(); [(blob.data, blob.diff) for blob in net.blobs.values()]"
EVERY_LAYER = "for name in net.layer_dict: net.forward(start=name, end=name)"
FEATURES = f"extract_features {TRAINED} --blobs fc --output out.h5"
TARGETS = f"soft_targets {TRAINED} --blob fc --top-k 3 --output out.h5"
TIME = "time --cpu --model net.prototxt"

AXES = [
    Axis("train", "iterations", 1000, train_long),
    Axis("train", "test batches", 1000, train_with_long_test),
    Axis("train", "layers", 100, partial(on_layers, "train --solver solver.prototxt")),
    Axis("train", "classes", 10_000, partial(on_classes, "train --solver solver.prototxt")),
    Axis("train", "samples, LMDB", 30_000, partial(train_on, write_lmdb, "shuffle: true")),
    Axis("train", "samples, list", 30_000, train_on_list),
    Axis("train", "samples, text", 20_000, partial(train_on, write_table, "shuffle: true")),
    Axis("train", "samples, images_per_class", 500_000, partial(train_on, write_hdf5, "images_per_class: 2")),
    Axis("train", "shards", 200, partial(train_on, write_shards, "shuffle_window: 10")),
    Axis("train", "snapshots written", 50, train_saving_often),
    Axis("train", "snapshots pruned", 500, train_among_snapshots),
    Axis("train", "verified pairs", 20_000, partial(train_with_verification, photos=100)),
    Axis("train", "verified photos", 1000, lambda photos: train_with_verification(photos, photos)),
    Axis("train", "ranks", 1, train_on_ranks),
    Axis("test", "batches", 1000, partial(on_iterations, f"test {TRAINED}")),
    Axis("test --all", "samples", 10_000, partial(on_samples, f"test {TRAINED} --all")),
    Axis("time --trace", "iterations", 1000, partial(on_iterations, f"{TIME} --trace out.json")),
    Axis("time", "layers", 100, partial(on_layers, f"{TIME} --iterations 2")),
    Axis(
        "dry-run --plot", "layers", 100, partial(on_layers, "dry-run --solver solver.prototxt --plot out.png")
    ),
    Axis("check", "layers", 100, partial(on_layers, "check --solver solver.prototxt")),
    Axis("dry-run", "ranks", 1000, plan_for_ranks),
    Axis("verify", "pairs", 30_000, partial(verify, photos=100)),
    Axis("verify", "photos", 1000, lambda photos: verify(photos, photos)),
    Axis("verify --ijb", "pairs", 1_500_000, partial(verify_templates, photos=23_000, templates=23_000)),
    Axis("verify --ijb", "photos", 10_000, partial(verify_templates, 1000, templates=100)),
    Axis("embed", "photos", 3000, embed),
    Axis("identify", "gallery rows", 20_000, identify),
    Axis("make_pairs", "pairs", 20_000, partial(make_pairs, photos=4000)),
    Axis("make_pairs", "photos", 1000, partial(make_pairs, 1000)),
    Axis("extract_features", "samples", 10_000, partial(on_samples, FEATURES)),
    Axis("soft_targets", "samples", 10_000, partial(on_samples, TARGETS)),
    Axis("soft_targets", "classes", 10_000, partial(on_classes, TARGETS)),
    Axis("compute_image_mean", "samples", 10_000, partial(on_samples, "compute_image_mean lmdb mean")),
    Axis("cache warm", "samples", 3000, warm_cache),
    Axis("convert_imageset", "samples", 3000, convert_images),
    Axis("convert_dataset", "samples", 5000, partial(on_samples, "convert_dataset lmdb out.rec --shuffle")),
    Axis("convert_dataset", "shards", 100, convert_shards),
    Axis("export to ONNX", "layers", 100, partial(on_layers, TO_ONNX)),
    Axis("export", "layers", 100, partial(on_layers, f"export {TRAINED} --blob fc --output out.caffemodel")),
    Axis("import", "layers", 100, import_onnx),
    Axis("draw", "layers", 200, partial(on_layers, "draw net.prototxt out.svg")),
    Axis(
        "upgrade_net_proto_text", "layers", 200, partial(on_layers, "upgrade_net_proto_text net.prototxt out")
    ),
    Axis("plot", "log lines", 50_000, plot),
    Axis("pycaffe", "samples of forward_all", 20_000, partial(script, FORWARD_ALL)),
    Axis("pycaffe", "passes", 200, partial(script, PASSES)),
    Axis("pycaffe", "new shapes", 600, partial(script, NEW_SHAPES)),
    Axis("pycaffe", "new nets", 30, partial(script, NEW_NETS)),
    Axis("pycaffe", "layers, every blob read", 100, lambda layers: script(EVERY_BLOB, 0, layers)),
    Axis("pycaffe", "layers, run one by one", 100, lambda layers: script(EVERY_LAYER, 0, layers)),
]
