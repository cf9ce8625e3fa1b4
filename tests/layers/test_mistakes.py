"""A layer that cannot work says why, before anything runs."""

import re
from dataclasses import replace

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.weights import write_blob
from tests.layers.cases.stock import case
from tests.layers.drawn import KINDS, drawn_cases
from tests.support.layers import Case, Harness, assert_close, cpu, labels, layer

X = {"x": (2, 6, 5, 4)}
SEQUENCE = {"x": (3, 2, 4), "continues": (3, 2)}
SHAPE_CHANGES = [
    lambda shape: (0, *shape[1:]),
    lambda shape: (*shape[:-1], 0),
    lambda shape: (*shape[:1], 0, *shape[2:]),
    lambda shape: shape[:-1],
    lambda shape: shape[:1],
    lambda shape: (),
    lambda shape: (*shape, 2),
]

MISTAKES = [
    ("Convolution", "kernel_size: 3", X, "set num_output"),
    ("Convolution", "num_output: 4", X, "must be at least 1"),
    ("Convolution", "num_output: 4 kernel_size: 5", X, "the kernel (5, 5) is larger than the padded bottom"),
    ("Convolution", "num_output: 4 kernel_size: 1 group: 4", X, "group 4 must divide 6 channels"),
    ("Convolution", "num_output: 4 kernel_size: [1, 1, 1]", X, "once for each of 2 spatial axes"),
    ("Convolution", "num_output: 4 kernel_h: 1 kernel_w: 1", {"x": (2, 3, 4)}, "need two spatial axes"),
    ("Convolution", "num_output: 4 kernel_size: 1 kernel_h: 1", X, "not both forms"),
    ("Deconvolution", "num_output: 4 kernel_size: 1 pad: 2", X, "pad cuts away the whole top"),
    ("Pooling", "kernel_size: 2 pad: 2", X, "pad must be smaller than the kernel"),
    ("Pooling", "kernel_size: 2 pad: 1 pool: STOCHASTIC", X, "cannot be padded"),
    ("Pooling", "kernel_size: 2 global_pooling: true", X, "global_pooling takes no kernel size"),
    ("SPP", "pyramid_height: 4000000000", X, "no grid of 4 x 4 cells; lower pyramid_height"),
    ("Reshape", "shape { dim: [7, -1] }", X, "the 240 values of the bottom (2, 6, 5, 4) do not fit"),
    ("Reshape", "shape { dim: [-1, -1] }", X, "only one dim may be negative"),
    ("Reshape", "shape { dim: [0, 0] } axis: 3", X, "a dim of 0 has no axis"),
    ("Reshape", "shape { dim: 1 } axis: 3 num_axes: 2", X, "reach outside the bottom"),
    ("Flatten", "axis: 4", X, "a bottom of shape (2, 6, 5, 4) has no axis 4"),
    ("Flatten", "axis: 3 end_axis: 1", X, "end_axis comes before axis"),
    ("Slice", "slice_point: 2", X, "1 tops need 0 slice points"),
    ("Crop", "offset: 1", X | {"z": (1, 1, 5, 1)}, "5 values from offset 1 reach past axis 2"),
    ("Crop", "offset: [1, 1, 1]", X | {"z": (1, 1, 1, 1)}, "one for each of the 2 cropped axes"),
    ("Tile", "axis: 1", X, "set tiles to 1 or more"),
    ("ShuffleChannel", "group: 4", X, "group 4 must divide the 6 channels"),
    ("Scale", "", X | {"z": (2, 6)}, "shape (2, 6) does not line up with (2, 6, 5, 4) at axis 1"),
    ("Axpy", "", {"a": (2, 5)} | X | {"z": X["x"]}, "the bottoms must be a (N, C)"),
    ("ChannelScale", "", X | {"z": X["x"]}, "like the first with one channel"),
    ("Permute", "order: [0, 0]", X, "order may name each axis of the bottom (2, 6, 5, 4) once"),
    ("Permute", "order: 4", X, "counting from 0, but is [4]"),
    ("MatMul", "", X | {"z": X["x"]}, "give (..., M, K) and (..., K, N)"),
    ("MatMul", "", X | {"z": (3, 4, 5)}, "their sizes must be equal or 1"),
    ("Attention", "num_heads: 5", {"x": (2, 4, 36)}, "and num_heads is 5"),
    ("Attention", "", X, "must be (samples, tokens, 3 x num_heads x a head's width)"),
    ("ClassToken", "", X, "must be (samples, tokens, channels)"),
    ("Clip", "min: 2 max: 1", X, "min 2 is above max 1"),
    ("Clip", "", X, "set min and max"),
    ("Exp", "base: 0", X, "base must be positive"),
    ("Log", "base: 1", X, "no logarithm to base 1"),
    ("ArgMax", "axis: 1 top_k: 7", X, "top_k must be from 1 to 6"),
    ("Embed", "num_output: 3", X, "set num_output and input_dim"),
    ("Filter", "", X | {"selector": (2, 2)}, "one value for each sample"),
    ("EuclideanLoss", "", X | {"z": (4, 60)}, "equal batch sizes and counts"),
    ("HingeLoss", "", X | {"label": (2, 2)}, "one label a sample"),
    ("InfogainLoss", "", {"x": (2, 3), "label": (2,)}, "set source in infogain_loss_param"),
    ("InfogainLoss", "", {"x": (2, 3), "label": (2,), "gains": (2, 2)}, "3 classes need a square matrix"),
    ("LSTM", "num_output: 3", SEQUENCE | {"continues": (3,)}, "(steps, streams, ...) and (steps, streams)"),
    ("LSTM", "num_output: 3 expose_hidden: true", SEQUENCE, "must come 2 states of shape (1, 2, 3)"),
]


@pytest.mark.parametrize(("kind", "fields", "inputs", "message"), MISTAKES, ids=[row[-1] for row in MISTAKES])
def test_mistake(kind, fields, inputs, message):
    with pytest.raises(UserError, match=f"layer '{kind}': .*{re.escape(message)}"):
        Harness(case(kind, fields, inputs), cpu())


def test_infogain_reads_its_matrix_from_a_file_or_says_which_is_missing(tmp_path):
    path, inputs = tmp_path / "gains.binaryproto", {"x": (4, 3), "label": labels(4, 3)}
    gains = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    from_file = Case(
        "gain", layer("InfogainLoss", f'infogain_loss_param {{ source: "{path}" }}', "x label"), inputs
    )
    with pytest.raises(UserError, match=f"layer 'InfogainLoss': .*{path}"):
        Harness(from_file, cpu())
    write_blob(path, gains)
    from_bottom = Case("gain", layer("InfogainLoss", "", "x label gains"), inputs | {"gains": gains})
    assert_close(Harness(from_file, cpu()).run(), Harness(from_bottom, cpu()).run(), 0)


def test_mutated_fields_and_shapes_run_or_are_refused():
    random, outcomes = np.random.RandomState(0), set()
    for original in drawn_cases(range(8), [kind for kind in KINDS if kind != "graph"]):
        pieces = re.split(r"(?<![\w.\"])(-?\d+)(?![\w.])", original.layers)
        inputs = {name: getattr(value, "shape", value) for name, value in original.inputs.items()}
        if len(pieces) > 1 and random.randint(2):
            pieces[1 + 2 * random.randint(len(pieces) // 2)] = str(random.choice([-9, -2, -1, 0, 0, 1, 2, 7]))
        else:
            change = SHAPE_CHANGES[random.randint(len(SHAPE_CHANGES))]
            inputs = {name: change(shape) if random.randint(4) else shape for name, shape in inputs.items()}
        mutant = replace(original, layers="".join(pieces), inputs=inputs)
        try:
            harness = Harness(mutant, cpu())
            harness.run({name: np.full_like(value, 0.5) for name, value in harness.values().items()})
            outcomes.add("ran")
        except UserError:
            outcomes.add("refused")
        except Exception as error:
            raise AssertionError(mutant.prototxt) from error
    assert outcomes == {"ran", "refused"}
