"""Trains with the layers beside it, runs them from Python at changing shapes, and saves what they give."""

import os
import subprocess
import sys
from pathlib import Path

import every_member  # noqa: F401
import my_layers  # noqa: F401
import numpy as np

import caffepy as caffe

BODY = """force_backward: true
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "soft" type: "Softsign" bottom: "conv" top: "conv" }
layer { name: "own" type: "EveryMember" bottom: "conv" bottom: "label" top: "loss" top: "y" top: "summary"
  python_param { param_str: "0.01" } }
layer { name: "total" type: "Reduction" bottom: "y" top: "total" loss_weight: 0.002 }
"""
DATA = """layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.004 }
  data_param { source: "../data/lmdb" batch_size: 4 } }"""
INPUT = """layer { name: "data" type: "Input" top: "data" top: "label"
  input_param { shape { dim: [2, 3, 5, 5] } shape { dim: 2 } } }"""
SOLVER = """net: "train.prototxt" base_lr: 0.1 momentum: 0.9 lr_policy: "fixed" max_iter: 3 iter_size: 3
  random_seed: 1 test_iter: 1 test_interval: 2 snapshot_prefix: "run" """

Path("train.prototxt").write_text(DATA + BODY)
Path("deploy.prototxt").write_text(INPUT + BODY)
Path("solver.prototxt").write_text(SOLVER)
subprocess.run(
    [sys.executable, "-m", "caffepy", "train", "--cpu", "--solver", "solver.prototxt"],
    env=os.environ | {"CAFFEPY_LAYERS": "my_layers,every_member"},
    check=True,
)

results = {}
solver = caffe.get_solver("solver.prototxt")
solver.step(3)
results["stepped"] = solver.net.params["own"][0].data

net = caffe.Net("deploy.prototxt", caffe.TRAIN, weights="run_iter_3.caffemodel")
results["trained"] = net.params["own"][0].data.copy()
for index, count in enumerate((2, 3, 2)):
    net.blobs["data"].reshape(count, 3, 5, 5)
    net.blobs["label"].reshape(count)
    images = np.sin(np.arange(count * 75) + index).reshape(count, 3, 5, 5)
    outputs = net.forward(data=images, label=np.arange(count) + 1)
    results |= {f"{name} {index}": values.copy() for name, values in outputs.items()}
    results[f"gradient {index}"] = net.backward()["data"].copy()
    results[f"inner blob {index}"] = net.blobs["conv"].data.copy()
    results[f"gains' gradient {index}"] = net.params["own"][1].diff.copy()
np.savez("results.npz", **results)
