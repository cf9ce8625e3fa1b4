"""Layers that Caffe 1.0 lacks on a CPU, against their definitions."""

import numpy as np
import pytest
from scipy.special import ndtr

from caffepy.schema import pb
from tests.support.layers import Case, Harness, all_cases, assert_close, cpu, layer


def windows(x, size, stride=1):
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def depthwise(x, w, bias, pad=0):
    patches = windows(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), w.shape[-1])
    return np.einsum("nchwij,cij->nchw", patches, w[:, 0]) + bias[:, None, None]


def attention(x, heads, scale):
    q, k, v = np.moveaxis(x.reshape(*x.shape[:2], 3, heads, -1), 2, 0)
    weights = np.exp(scale * np.einsum("nihd,njhd->nhij", q, k))
    mixed = np.einsum("nhij,njhd->nihd", weights / weights.sum(-1, keepdims=True), v)
    return mixed.reshape(*x.shape[:2], -1)


def layer_norm(x, scale, shift, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * scale + shift


# By the name of a case. The arguments are its inputs, then its blobs.
DEFINITIONS = {
    "Swish": lambda x: x / (1 + np.exp(-1.5 * x)),
    "Clip": lambda x: np.clip(x, -0.5, 1),
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "HardSigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "GELU": lambda x: x * ndtr(x),
    "GELU, approximate": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "LayerNorm": layer_norm,
    "LayerNorm, an image's width": layer_norm,
    "LayerNorm, channels": lambda x, *blobs: layer_norm(x.swapaxes(1, 3), *blobs, 0.25).swapaxes(1, 3),
    "ClassToken": lambda x, token: np.concatenate([np.tile(token, (3, 1, 1)), x], axis=1),
    "Flip": lambda x: x[:, :, ::-1, ::-1],
    "ShuffleChannel": lambda x: x[:, [i * 7 + j for j in range(7) for i in range(3)]],
    "Axpy": lambda a, x, z: a * x + z,
    "ChannelScale": lambda x, z: x * z,
    "DepthwiseConvolution": lambda *values: depthwise(*values, pad=1),
    "ConvolutionDepthwise": depthwise,
    "Pooling stochastic in test": lambda x: windows(x * x, 2).sum((4, 5)) / windows(x, 2).sum((4, 5)),
    "pooling floor": lambda x: windows(x, 3, 2).mean((4, 5)),
    "Permute, channels last": lambda x: x.transpose(0, 2, 3, 1),
    "Permute, axes left out": lambda x: x.transpose(2, 0, 1, 3, 4),
    "Permute, then Flatten": lambda x: x.transpose(0, 2, 3, 1).reshape(2, -1),
    "MatMul, matrices": np.matmul,
    "MatMul, a batch": np.matmul,
    "MatMul, heads": np.matmul,
    "MatMul, one right factor": np.matmul,
    "MatMul, one left factor": np.matmul,
    "MatMul, both broadcast": np.matmul,
    "Attention": lambda x: attention(x, 3, 0.5),
    "Attention, one head": lambda x: attention(x, 1, 0.25),
    "Attention, spelled out": lambda x: attention(x, 3, 0.5),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_forward(name):
    harness = Harness(next(case for case in all_cases() if case.name == name), cpu())
    operands = [value for key, value in harness.values().items() if not key.startswith("seed")]
    assert_close(harness.run(), {"top y": DEFINITIONS[name](*operands)}, 1e-5)


def test_channel_scale_can_be_switched_off():
    off = "channel_scale_param { do_forward: false do_backward_feature: false do_backward_scale: false }"
    harness = Harness(
        Case("off", layer("ChannelScale", off, "x z"), {"x": (2, 3, 2, 2), "z": (2, 1, 2, 2)}), cpu()
    )
    values, results = harness.values(), harness.run()
    assert_close(results, {"top y": values["input x"], "gradient of input x": values["seed y"]}, 0)
    assert "gradient of input z" not in results


def test_drop_path_drops_whole_samples_in_training_only():
    x, dropping = np.ones((4000, 2, 3, 2)), layer("DropPath", "dropout_param { dropout_ratio: 0.2 }")
    samples = Harness(Case("train", dropping, {"x": x}), cpu()).run()["top y"].reshape(4000, -1)
    np.testing.assert_allclose(np.unique(samples, axis=0), [[0] * 12, [1.25] * 12], rtol=1e-6)
    assert np.mean(samples == 0) == pytest.approx(0.2, abs=0.02)
    assert (Harness(Case("test", dropping, {"x": x}, pb.TEST), cpu()).run()["top y"] == 1).all()


def test_a_tenth_of_the_tokens_give_way_to_the_learned_one_in_training_only():
    x = np.arange(2.0, 2 + 200 * 144 * 2).reshape(200, 144, 2)
    masking = layer("DropTokens", "dropout_param { dropout_ratio: 0.1 }", "x", "kept places", "drop")
    masking += layer("RestoreTokens", "", "kept places", "y", "restore")
    results = Harness(Case("train", masking, {"x": x}), cpu()).run()
    is_gap = (results["top y"] != x).all(axis=2)
    np.testing.assert_array_equal(results["top y"], np.where(is_gap[..., None], results["blob restore/0"], x))
    assert set(is_gap.sum(axis=1)) == {144 - 129}
    assert len(np.unique(is_gap, axis=0)) == 200 and is_gap.any(axis=0).all()
    assert (Harness(Case("test", masking, {"x": x}, pb.TEST), cpu()).run()["top y"] == x).all()


def test_stochastic_pooling_draws_in_proportion():
    x = np.broadcast_to(np.array([[0.0, 1], [2, 5]]), (50, 200, 2, 2))
    fields = "pooling_param { pool: STOCHASTIC kernel_size: 2 }"
    drawn = Harness(Case("draws", layer("Pooling", fields), {"x": x}), cpu()).run()["top y"]
    shares = [np.mean(drawn == value) for value in (0, 1, 2, 5)]
    assert shares[0] == 0 and shares[1:] == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.015)


@pytest.mark.parametrize("phase", [pb.TRAIN, pb.TEST])
def test_stochastic_pooling_of_zeros_is_zero(phase):
    fields = "pooling_param { pool: STOCHASTIC kernel_size: 2 }"
    results = Harness(
        Case("zeros", layer("Pooling", fields), {"x": np.zeros((1, 2, 3, 3))}, phase), cpu()
    ).run()
    assert not results["top y"].any() and np.isfinite(results["gradient of input x"]).all()


def test_dropout_keeps_its_share_and_draws_anew_on_each_pass():
    case = Case(
        "drop", layer("Dropout", "dropout_param { dropout_ratio: 0.2 }"), {"x": np.ones((8, 50, 5, 5))}
    )
    harness = Harness(case, cpu())
    first = harness.run()["top y"]
    harness.runtime.set_clock(1, 1)
    assert set(np.unique(first)) == {0, 1.25}
    assert np.mean(first == 0) == pytest.approx(0.2, abs=0.015)
    assert np.mean((first == 0) & (harness.run()["top y"] == 0)) == pytest.approx(0.04, abs=0.01)


@pytest.mark.parametrize("kind", ["Sigmoid", "TanH", "BNLL", "Swish", "ELU"])
def test_curves_stay_finite_far_out(kind):
    x = np.repeat([-1e30, -200.0, 0, 200, 1e30], 21)
    results = Harness(Case("far", layer(kind), {"x": x}), cpu()).run()
    assert all(np.isfinite(values).all() for values in results.values())


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_an_empty_pooling_window_gives_zero(method):
    fields = f"pooling_param {{ pool: {method} kernel_size: 1 stride: 2 }}"
    results = Harness(Case("empty", layer("Pooling", fields), {"x": np.ones((1, 1, 2, 2))}), cpu()).run()
    assert results["top y"].tolist() == [[[[1, 0], [0, 0]]]]


@pytest.mark.parametrize("kind", ["RNN", "LSTM"])
def test_a_sequence_may_be_fed_in_pieces(kind):
    def harness(steps):
        inputs = {"x": (steps, 2, 3), "continues": np.ones((steps, 2))}
        return Harness(
            Case(kind, layer(kind, "recurrent_param { num_output: 4 }", "x continues"), inputs), cpu()
        )

    whole, piece = harness(4), harness(2)
    pieces = [
        piece.run(piece.values() | {"input x": x})["top y"] for x in np.split(whole.values()["input x"], 2)
    ]
    assert_close({"top y": np.concatenate(pieces)}, {"top y": whole.run()["top y"]}, 1e-6)
