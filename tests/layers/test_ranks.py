"""Losses, random layers and carried states give one result on any number of ranks, resumed or not."""

import numpy as np

from tests.layers.cases.augment import EVERY_STEP
from tests.support.cli import run, spawn
from tests.support.layers import layer
from tests.support.training import saved_weights, write_images, write_job

XAVIER = 'weight_filler { type: "xavier" }'
WEIGHTED = "weight_by_label_freqs: true class_weighting: [1, 2, 0.5, 1, 3]"


def dense(bottom, top, width):
    return layer("InnerProduct", f"inner_product_param {{ num_output: {width} {XAVIER} }}", bottom, top, top)


def reshape(bottom, top, *dims):
    return layer("Reshape", f"reshape_param {{ shape {{ dim: {list(dims)} }} }}", bottom, top, top)


def dummy(top, filler, *dims):
    fields = f"dummy_data_param {{ data_filler {{ {filler} }} shape {{ dim: {list(dims)} }} }}"
    return layer("DummyData", fields, "", top, top)


def body(batch):
    return (
        layer("Augment", f"augment_param {{ {EVERY_STEP} }}", "data", "data")
        + layer(
            "Convolution", f"convolution_param {{ num_output: 3 kernel_size: 3 {XAVIER} }}", "data", "conv"
        )
        + layer("Sigmoid", "", "conv", "conv")
        + layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", "conv", "peaks mask", "peaks")
        + layer("Upsample", "", "peaks mask", "spread")
        + layer("Interp", "interp_param { height: 6 width: 6 }", "spread", "resized")
        + layer("Eltwise", "", "conv resized", "conv")
        + layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }", "conv", "pool")
        + layer("Dropout", "", "pool", "pool")
        + reshape("pool", "tokens", batch, 3, 9)
        + layer("DropTokens", "dropout_param { dropout_ratio: 0.3 }", "tokens", "some places", "some")
        + layer("Attention", "", "some", "some_attended")
        + layer("RestoreTokens", "", "some_attended places", "attended")
        + layer("DropPath", "", "attended", "kept")
        + layer("Permute", "permute_param { order: [0, 2, 1] }", "kept", "turned")
        + layer("MatMul", "", "turned tokens", "mixed")
        + reshape("mixed", "steps", 1, batch, -1)
        + dummy("continues", "value: 1", 1, batch)
        + layer("LSTM", f"recurrent_param {{ num_output: 5 {XAVIER} }}", "steps continues", "memory")
        + reshape("memory", "scores", batch, 5)
        + dummy("noise", 'type: "gaussian"', batch, 5)
        + layer("Embed", f"embed_param {{ input_dim: 5 num_output: 5 {XAVIER} }}", "label", "code")
        + layer("EuclideanLoss", "", "scores noise", "distance")
        + layer("ContrastiveLoss", "", "scores code label", "contrast")
        + layer("HingeLoss", "", "scores label", "hinge")
        + layer("SoftmaxWithLoss", f"loss_param {{ ignore_label: 3 {WEIGHTED} }}", "scores label", "weighted")
        + layer("Softmax", "", "scores", "p")
        + layer("MultinomialLogisticLoss", "", "p label", "likelihood")
        + dummy("gains", "value: 0.2", 5, 5)
        + layer("InfogainLoss", "loss_param { ignore_label: 1 }", "scores label gains", "gain")
        + dense("scores", "score", 1)
        + layer(
            "SigmoidCrossEntropyLoss",
            "loss_param { ignore_label: 2 normalize: true }",
            "score label",
            "logistic",
        )
    )


def test_two_ranks_then_one_equal_one_rank_throughout(tmp_path):
    source = write_images(tmp_path / "images")

    def job(name, batch, steps):
        return write_job(tmp_path / name, source, batch, body(batch), max_iter=steps, precision="FP64")

    run("train", "--cpu", "--solver", job("whole", 8, 6))
    spawn("train", "--cpu", "--solver", job("split", 4, 3), ranks=2)
    run("train", "--cpu", "--solver", job("split", 8, 6), "--snapshot", "auto")
    whole, split = (saved_weights(tmp_path / name / "run_iter_6.caffemodel") for name in ("whole", "split"))
    np.testing.assert_allclose(split, whole, rtol=0, atol=1e-10)
