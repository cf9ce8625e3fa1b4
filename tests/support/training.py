"""A small training job on disk, for tests that run `caffepy train`."""

import re
from pathlib import Path

import lmdb
import numpy as np

from caffepy.schema import pb

CLASSES = 5

DATA = """
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }}
  transform_param {{ scale: 0.0078125 mean_value: 128 crop_size: 8 mirror: true }}
  data_param {{ source: "{source}" backend: LMDB batch_size: {batch} shuffle: true }} }}
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TEST }}
  transform_param {{ scale: 0.0078125 mean_value: 128 crop_size: 8 }}
  data_param {{ source: "{source}" backend: LMDB batch_size: 8 }} }}
"""

BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "relu" type: "PReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "pool" top: "pool" dropout_param { dropout_ratio: 0.2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
  include { phase: TEST } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""

SOLVER = {"base_lr": 0.02, "lr_policy": "'fixed'", "momentum": 0.9, "max_iter": 20, "random_seed": 7}


def write_images(path, count=103, seed=0, records=None):
    """An LMDB of noisy 3 x 10 x 10 images whose colour gives the class away. `records` replaces some."""
    random = np.random.default_rng(seed)
    colours = random.integers(60, 200, (CLASSES, 3, 1, 1))
    with lmdb.open(str(path), map_size=1 << 26) as database, database.begin(write=True) as transaction:
        for index in range(count):
            label = int(random.integers(CLASSES))
            pixels = (colours[label] + random.integers(-50, 50, (3, 10, 10))).astype(np.uint8)
            datum = pb.Datum(channels=3, height=10, width=10, data=pixels.tobytes(), label=label)
            transaction.put(b"%08d" % index, (records or {}).get(index, datum.SerializeToString()))
    return path


def write_job(folder, source, batch=8, body=BODY, data=DATA, **solver):
    """Writes net.prototxt and solver.prototxt, and gives the latter. A field set to None is left out."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.prototxt").write_text('name: "small"' + data.format(source=source, batch=batch) + body)
    fields = {"net": f"'{folder}/net.prototxt'", "snapshot_prefix": f"'{folder}/run'"} | SOLVER | solver
    path = folder / "solver.prototxt"
    path.write_text("".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None))
    return path


def values_of(blob):
    return np.array(blob.double_data or blob.data)


def saved_weights(path):
    net = pb.NetParameter.FromString(Path(path).read_bytes())
    return np.concatenate([values_of(blob) for layer in net.layer for blob in layer.blobs])


def saved_iterations(folder):
    return sorted(int(path.stem.rsplit("_", 1)[1]) for path in Path(folder).glob("*_iter_*.solverstate"))


def messages(log, severities="IWE"):
    """The log's lines without their prefix."""
    return re.findall(rf"^[{severities}]\d{{4}} [\d:.]+ +\d+ \S+:\d+\] (.*)$", log, re.MULTILINE)
