"""What a tile costs on a GPU, and that the ways to make it cheaper change no result."""

import numpy as np
import pytest

from caffepy.devices.cpu.device import CpuTarget
from caffepy.devices.cuda.target import CudaTarget
from caffepy.diagnose.work import bytes_moved, device_ops
from caffepy.program import Job, Precision
from caffepy.program.ops import Gemm
from caffepy.solver.training import Training
from tests.support.classifiers import fused, product, solver_for, train
from tests.support.cuda.fixtures import anywhere, machine  # noqa: F401
from tests.support.layers import assert_close, layer

ARCFACE = "margin_param { scale: 8 m2: 0.5 }"
NO_BIAS = "bias_term: false"
HEADS = {
    "linear": fused(),
    "no bias": fused("", NO_BIAS),
    "sampled": fused("sample_rate: 0.3"),
    "margin": fused(ARCFACE, NO_BIAS),
    "sampled margin": fused(f"{ARCFACE} sample_rate: 0.3", NO_BIAS),
    "sub-centres": fused("margin_param { kind: ADAFACE scale: 8 sub_centers: 3 }", NO_BIAS),
    "sampled sub-centres": fused(
        "margin_param { kind: CURRICULAR scale: 8 sub_centers: 2 } sample_rate: 0.3", NO_BIAS
    ),
}
WIDTH = 512


@pytest.mark.parametrize("fields", ["", "iter_size: 2"])
@pytest.mark.parametrize("name", HEADS)
def test_padding_changes_nothing(name, fields, monkeypatch):
    unpadded = train(HEADS[name], fields, steps=3)
    monkeypatch.setattr(CpuTarget, "product_multiple", 7)
    assert_close(train(HEADS[name], fields, steps=3), unpadded, 1e-12)


@pytest.mark.parametrize("precision", ["FP64", "BF16"])
@pytest.mark.parametrize("name", HEADS)
def test_an_update_that_takes_in_its_gradient_changes_nothing(name, precision):
    on, off = (
        train(switch + HEADS[name], f"precision: {precision}", steps=3)
        for switch in ("", 'disable_pass: "fuse_updates"')
    )
    assert_close(on, off, 1e-12 if precision == "FP64" else 1e-6)


@pytest.mark.parametrize("name", ["linear", "margin", "sampled margin", "sampled sub-centres"])
def test_an_emulated_gpu_pads_and_trains_as_the_cpu_does(name, anywhere):  # noqa: F811
    on_gpu = train(HEADS[name], "precision: FP32", steps=2, device="gpu")
    assert_close(on_gpu, train(HEADS[name], "precision: FP32", steps=2), 1e-4)


@pytest.mark.parametrize("name", ["linear", "sampled", "margin"])
def test_weights_loaded_on_the_way_to_their_update_are_those_of_forward(name):
    kept, computed_again = (HEADS[name].replace("kept_mb: 0.001", f"kept_mb: {mb}") for mb in (1, 0))
    assert_close(*(train(head, "precision: BF16", steps=2) for head in (kept, computed_again)), 1e-6)


def head_on_a_gpu(classes, fields, precision=Precision.BF16):
    """The ops of a head and of its update."""
    layers = layer("InnerProduct", product(WIDTH), "feature", "wide", "wide") + layer(
        "InnerProductSoftmaxWithLoss", product(classes, NO_BIAS) + fields, "wide label", "loss", "fc"
    )
    training = Training(solver_for(layers, batch=128), Job(CudaTarget(precision), dry=True))
    return [op for op in device_ops([training.step.passes[0].program]) if op.layer == "fc"]


@pytest.mark.parametrize("fields", ["", ARCFACE], ids=["linear", "margin"])
def test_a_head_moves_at_most_40_bytes_a_weight(fields):
    classes = 1_000_000
    per_weight = sum(map(bytes_moved, head_on_a_gpu(classes, fields))) / (classes * WIDTH)
    assert 16 < per_weight <= 40  # weights and history are read and written, at the least


@pytest.mark.parametrize("precision", [Precision.BF16, Precision.TF32])
@pytest.mark.parametrize("fields", ["", ARCFACE, "sample_rate: 0.1"], ids=["linear", "margin", "sampled"])
def test_every_product_suits_tensor_cores(fields, precision):
    products = [op for op in head_on_a_gpu(300_003, fields, precision) if isinstance(op, Gemm)]
    sizes = np.array([op.a.shape + op.b.shape for op in products])
    assert len(products) >= 3 and not (sizes * precision.storage.itemsize % 16).any()
