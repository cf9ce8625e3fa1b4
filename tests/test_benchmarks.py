"""The benchmarks run, and their peers train the same net as caffepy does."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support.paths import ROOT, needs_caffe

NET = """
layer { name: "in" type: "Input" top: "image" input_param { shape { dim: [4, 3, 13, 13] } } }
layer { name: "a" type: "Convolution" bottom: "image" top: "a" param { lr_mult: 300 }
        convolution_param { num_output: 8 kernel_size: 3 pad: 1 } }
layer { name: "norm" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "prelu" type: "PReLU" bottom: "a" top: "a" }
layer { name: "lrn" type: "LRN" bottom: "a" top: "lrn" lrn_param { local_size: 3 } }
layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "lrn" top: "sum" }
layer { name: "both" type: "Concat" bottom: "sum" bottom: "a" top: "both" }
layer { name: "pool" type: "Pooling" bottom: "both" top: "pool" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "pool" top: "dropped" }
layer { name: "scores" type: "InnerProduct" bottom: "dropped" top: "scores"
        inner_product_param { num_output: 5 } }
layer { name: "prob" type: "Softmax" bottom: "scores" top: "prob" }
"""
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


@pytest.mark.slow
@pytest.mark.parametrize(
    "peer", [pytest.param("caffe", marks=needs_caffe), pytest.param("torch", marks=needs_torch)]
)
def test_losses_agree(peer, tmp_path):
    (net := tmp_path / "small.prototxt").write_text(NET)
    command = [sys.executable, ROOT / "benchmarks" / "speed.py", net, "--quick", "--threads=1"]
    done = subprocess.run([*command, "--peers", peer], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    heads, _, row = (
        line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith("|")
    )
    assert float(row[heads.index("loss difference")]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "last_table"),
    [
        ("distillation.py --parts light teacher", "over their sum"),
        ("head.py --parts margins ranks", "classes a rank"),
        ("augmentation.py", "of the step"),
        ("scaling_model.py", "GiB a GPU"),
        ("growth.py upgrade pruned", "| upgrade_net_proto_text |"),
        ("inference.py", "| lenet |"),
        ("data.py --parts cores", "| warm cache |"),
        ("compare.py .", "other, MiB"),
        ("precision.py --alone", "| lenet |"),
        ("tasks.py", "| lenet |"),
        ("pycaffe.py --parts loop", "train, MiB"),
        pytest.param("pycaffe.py --parts shapes", "| rnet | never recur |", marks=needs_caffe),
    ],
)
def test_quick_runs_print_their_tables(command, last_table):
    script, *flags = command.split()
    words = [sys.executable, ROOT / "benchmarks" / script, "--quick", *flags]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert any(map(str.isdigit, done.stdout.partition(last_table)[2]))
