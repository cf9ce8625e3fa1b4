"""Synthetic JPEGs in tar shards, and a net so small that its data sets the pace."""

import statistics
from pathlib import Path

import numpy as np

from caffepy.data import images
from caffepy.data.convert import Destination, open_destination
from caffepy.data.samples import Sample

SIZE = 112
CLASSES = 1000

POOLED_HEAD = f"""
layer {{ name: "pool" type: "Pooling" bottom: "data" top: "pool"
        pooling_param {{ pool: AVE global_pooling: true }} }}
layer {{ name: "scores" type: "InnerProduct" bottom: "pool" top: "scores"
        inner_product_param {{ num_output: {CLASSES} weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }}
"""


def data_layer(source: object, batch_size: int, fields: str = "") -> str:
    return f"""layer {{ name: "data" type: "Data" top: "data" top: "label"
        transform_param {{ mirror: true mean_value: 127.5 std_value: 127.5 }}
        data_param {{ source: "{source}" batch_size: {batch_size} shuffle: true {fields} }} }}"""


def write_photos(path: Path, count: int, shards: int) -> float:
    """Smooth shapes under fine grain, which compress as small photographs do. Gives their mean size."""
    rng, files = np.random.default_rng(0), []
    for _ in range(min(count, 1024)):
        layers = (
            images.resize(rng.normal(0, 120 / cells**0.7, (cells, cells, 3)), (SIZE, SIZE))
            for cells in (4, 12, 40)
        )
        files.append(images.encode(np.clip(128 + sum(layers), 0, 255).astype(np.uint8), "jpg"))
    with open_destination(Destination(str(path), "webdataset", count // shards)) as add:
        for number in range(count):
            add(f"{number:08d}", Sample(files[number % len(files)], number % CLASSES))
    return statistics.mean(map(len, files))
