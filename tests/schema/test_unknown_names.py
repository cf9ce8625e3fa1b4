"""What is said of layer types and fields that caffepy lacks."""

import re

import pytest

from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.layer_types import layer_classes
from caffepy.program import Job
from caffepy.schema import parse_net, parse_solver, pb
from caffepy.schema.forks import REFUSED
from tests.support.layers import cpu, layer
from tests.support.paths import ROOT

INPUT = 'input: "x" input_shape { dim: [1, 2, 4, 4] }\n'
TYPES = {name: each for each in REFUSED for name in each.types.split()}
FIELDS = {name: each for each in REFUSED for name in each.fields.split()}


def built(text):
    return build_graph(parse_net(text, "n"), pb.NetState(), Job(cpu().target))


def refusal(text):
    with pytest.raises(UserError) as caught:
        built(text)
    return str(caught.value)


def test_the_docs_list_exactly_what_is_refused():
    section = (ROOT / "docs" / "caffe.md").read_text().split("## What is refused")[1].split("\n## ")[0]
    rows = [line.split("|")[2:4] for line in section.splitlines() if line.startswith("|")][2:]
    listed = [[" ".join(re.findall(r"`(.+?)`", cell)) for cell in row] for row in rows]
    assert listed == [[each.types, each.fields] for each in REFUSED]


def test_each_listed_type_is_refused_with_its_fork():
    for name, refused in TYPES.items():
        message = refusal(INPUT + layer(name))
        assert f"n:2: layer '{name}': layer type '{name}' is from {refused.fork}," in message
        assert refused.advice in message and "docs/extending.md" in message and "Did you" not in message


def test_each_listed_field_is_in_no_message_and_is_refused_with_its_fork():
    messages = pb.DESCRIPTOR.message_types_by_name.values()
    assert not FIELDS.keys() & {field.name for message in messages for field in message.fields}
    for path, refused in FIELDS.items():
        block, _, name = path.rpartition(".")
        message = refusal(layer("ReLU", f"{block} {{ {name}: 1 }}" if block else f"{name}: 1"))
        assert f"'{name}'" in message and f"is from {refused.fork}," in message


@pytest.mark.parametrize(
    "name, meant",
    [
        *[("Convolutoin", "Convolution"), ("relu", "ReLU"), ("INNER_PRODUCT", "InnerProduct")],
        *[("Poolling", "Pooling"), ("SoftmaxLoss", "SoftmaxWithLoss"), ("Upsampel", "Upsample")],
        *[(name, None) for name in ("SELU", "RReLU", "ReLU1", "Pooling3D", "ConvolutionND", "Softmin")],
        *[(name, None) for name in ("InstanceNorm", "MaskedConvolution", "SigmoidFocalLoss", "L1Loss")],
    ],
)
def test_only_a_likely_typo_gets_a_suggestion(name, meant):
    assert name not in layer_classes()
    assert re.findall(r"Did you mean '(\w+)'", refusal(INPUT + layer(name))) == [meant] * bool(meant)


@pytest.mark.parametrize(
    "fields, meant",
    [
        ("poolng_param {}", "pooling_param"),
        ("pooling_param { kernel: 2 }", "kernel_size"),
        ("pooling_param { kernel_d: 2 }", None),
        ("pooling3d_param {}", None),
        ("triplet_loss_param {}", None),
    ],
)
def test_likewise_for_a_field(fields, meant):
    assert re.findall(r"Did you mean '(\w+)'", refusal(layer("Pooling", fields))) == [meant] * bool(meant)


def test_all_unknown_names_come_in_one_message():
    lines = refusal(
        layer(
            "AnnotatedData",
            'annotated_data_param { sampler < a: [1, 2] b: "}" "{" > } transform_param { resize_param {} }',
        )
        + layer("ReLU", "relu_param { negative_slop: -0.1, engine: CAFFE }", name="first")
        + layer("ReLU", "relu_param { negative_slop: -0.1 }")
        + layer("Mystery")
        + layer("MultiBoxLoss", "include { phase: TRAIN }")
    ).splitlines()
    expected = [
        "n:1: layer 'AnnotatedData': layer type 'AnnotatedData' is from SSD's Caffe.*deploy net runs.*",
        "n:4: layer 'Mystery': unknown layer type 'Mystery'.*docs/extending.md.*",
        "n:5: layer 'MultiBoxLoss': layer type 'MultiBoxLoss' is from SSD's Caffe.*",
        "n:1: layer 'AnnotatedData': layer has no field 'annotated_data_param'.*python_param.",
        "n:1: layer 'AnnotatedData': 'resize_param' is from SSD's Caffe.*",
        r"n:2: layer 'first': relu_param has no .* Did you mean 'negative_slope'\? It occurs 2 times.",
    ]
    for line, pattern in zip(lines, expected, strict=True):
        assert re.fullmatch(pattern, line)


def test_a_type_of_another_phase_is_listed_but_stops_nothing_by_itself():
    text = INPUT + layer("MultiBoxLoss", "include { phase: TRAIN }")
    assert [each.name for each in built(text).layers] == ["input"]
    assert re.findall(r"type '(\w+)'", refusal(text + layer("Mystery"))) == ["MultiBoxLoss", "Mystery"]


def test_old_blocks_and_solvers_are_reported_alike():
    lines = refusal("layers { type: IMAGE_SEG_DATA }\nlayers { type: POOLNG strict_dim: false }").splitlines()
    assert ["DeepLab" in line for line in lines] == [True, False, True] and "mean 'POOLING'" in lines[1]
    with pytest.raises(UserError, match=r"s:1: 'eval_type' is from SSD.*\ns:2: 'ap_version' is from SSD"):
        parse_solver('eval_type: "detection"\nap_version: "11point"', "s")


def test_the_message_is_bounded():
    lines = refusal("".join(f"field{number}: 1 " for number in range(30_000))).splitlines()
    assert len(lines) == 21 and lines[-1] == "Only the first 20 unknown names are listed."
    assert refusal("deep" + " { a" * 100_000).count("\n") == 0
