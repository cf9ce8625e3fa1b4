import math
import random
import re

import pytest
from google.protobuf import text_format

from caffepy.errors import UserError
from caffepy.schema import (
    parse_net,
    parse_solver,
    parser,
    pb,
    prototxt,
    read_net,
    read_solver,
    to_text,
    where,
)
from tests.support.paths import SHARED, needs_shared

NET = """name: "net"
layer {
  name: "conv" type: "Convolution" bottom: "data" top: "conv"  # 卷积
  param { lr_mult: 1.5 }
  convolution_param { num_output: 8 kernel_size: [3, 5] bias_term: false weight_filler { std: 1e-2 } }
}

layer { name: "pool" type: "Pooling" pooling_param { pool: AVE } include { phase: TEST } }
"""


@pytest.mark.parametrize(
    "text, fields",
    [
        (
            "base_lr: 25e-2f gamma: .5, power: 2.; momentum: - 1E+1",
            dict(base_lr=0.25, gamma=0.5, power=2, momentum=-10),
        ),
        (
            "base_lr: -Infinity gamma: inf power: 1e99",
            dict(base_lr=-math.inf, gamma=math.inf, power=math.inf),
        ),
        ("max_iter: 0x1F display: 010 random_seed: -1", dict(max_iter=31, display=8, random_seed=-1)),
        (
            "debug_info: True snapshot_diff: 1 deterministic: f",
            dict(debug_info=True, snapshot_diff=True, deterministic=False),
        ),
        ("solver_mode: 0", dict(solver_mode="CPU")),
        ("net: 'a\"#' \"b\"\n'c'", dict(net='a"#bc')),
        (r'net: "\344\272\272\x41\?\n\u4eba\ud83d\ude00\U0001F600"', dict(net="人A?\n人😀😀")),
        ("device_id: 0,1, 2, display: 1", dict(device_id=[0, 1, 2], display=1)),
        ("device_id: [0, 1] device_id: 2 stepvalue: []", dict(device_id=[0, 1, 2])),
        (
            "train_state: < level: 1 > test_state [{}, <level: 2>]",
            dict(train_state={"level": 1}, test_state=[{}, {"level": 2}]),
        ),
        ("train_state {}", dict(train_state={})),
        ("\ufeffdisplay:\u00a01\u3000\u200b# no final newline", dict(display=1)),
    ],
)
def test_spellings(text, fields):
    assert parse_solver(text) == pb.SolverParameter(**fields)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_layers_know_their_line(tmp_path, encoding):
    path = tmp_path / "net.prototxt"
    path.write_text(NET, encoding=encoding, newline="\r\n")
    net = read_net(path)
    copy = pb.LayerParameter()
    copy.CopyFrom(net.layer[1])
    assert [where(net.layer[0]), where(copy)] == [f"{path}:2", f"{path}:8"]
    assert text_format.Parse(to_text(net), pb.NetParameter()) == text_format.Parse(NET, pb.NetParameter())


def test_solver_fields_know_their_line():
    solver = parse_solver("display: 1\nnet_param {\nlayer {} }", "s")
    assert [where(solver, name) for name in ("net_param", "max_iter")] == ["s:2", "s"]
    assert where(solver.net_param.layer[0]) == "s:3"
    assert "origin" not in to_text(solver)
    assert where(parse_solver("display: 1"), "display") == ""


@pytest.mark.parametrize(
    "old, new, message",
    [
        (
            "num_output",
            "num_ouput",
            "n:5: layer 'conv': convolution_param has no field 'num_ouput'. Did you mean 'num_output'?",
        ),
        (
            "AVE",
            "AVG",
            "n:8: layer 'pool': 'pool' takes one of MAX, AVE, STOCHASTIC, not 'AVG'. Did you mean 'AVE'?",
        ),
        ("AVE", '"AVE"', "without quotes"),
        ("AVE", "7", "takes one of"),
        ('"Pooling"', "POOLING", "current spelling"),
        ("output: 8", "output: 1e3", "Write 1000."),
        ("output: 8", "output: -8", "cannot be -8; give a value from 0 to 4294967295"),
        ("output: 8", "output: " + "9" * 5000, "takes a whole number"),
        ("output: 8", "output: [8]", "takes one value"),
        (
            "output: 8",
            "output: 8\nnum_output: 9",
            "n:6: layer 'conv': 'num_output' was already given on line 5",
        ),
        ("output: 8", "output\uff1a8", "Type the ASCII ':'"),
        ("output: 8", "output = 8", "Write name: value"),
        ("1.5", "1,5", "Write numbers as 10000 or 0.5"),
        ("[3, 5]", "3,5", "write kernel_size: [a, b]"),
        ("false", "2", "takes true or false"),
        ("#", "//", "Comments start with '#'"),
        ('"net"', '"net', "n:1: 'name' takes text in quotes, not '\"'. Close the quotes"),
        ('"net"', "\u201cnet\u201d", "straight quotes"),
        ('"data"', r'"D:\data"', r"unknown escape \d"),
        ('"data"', r'"\ud800"', "unknown escape"),
        ("}\n\n", "\n\n", "The 'layer' that opens on line 2 lacks its '}'"),
        ("TEST } }", "TEST }", "n:8: layer 'pool': the 'layer' that opens here is never closed"),
        ("}\n\n", "}}\n\n", "n:6: expected the name of a field, found '}'"),
        ("param { lr_mult: 1.5 }", "stride: 2", "It belongs inside convolution_param."),
        ("param { lr_mult: 1.5 }", "blobs_lr: 2", "Write param { lr_mult: ... }"),
        ("param { lr_mult: 1.5 }", "clip_param { min: 0 }", "clip_param needs 'max'"),
        ("param { lr_mult: 1.5 }", 'origin: "x"', "layer has no field 'origin'"),
        (
            "param { lr_mult: 1.5 }",
            "forward_type: FLOAT16",
            "'forward_type' (layer type 'Convolution') is from NVIDIA",
        ),
        ('name: "net"', "base_lr: 1", "are the two files swapped?"),
        ('name: "net"', "layer { " * 100_000, "lacks its '}'"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_mistakes_are_placed_and_explained(old, new, message):
    with pytest.raises(UserError, match=re.escape(message)):
        parse_net(NET.replace(old, new), "n")


def test_limits(tmp_path, monkeypatch):
    path = tmp_path / "net"
    with open(path, "wb") as file:
        file.truncate(prototxt.MAX_BYTES + 1)
    with pytest.raises(UserError, match="limit of 16 MiB"):
        read_net(path)
    path.write_bytes(pb.NetParameter(layer=[{"blobs": [{"data": [0]}]}]).SerializeToString())
    with pytest.raises(UserError, match="binary file"):
        read_net(path)
    path.write_text("\n")
    with pytest.raises(UserError, match="is empty"):
        read_net(path)
    monkeypatch.setattr(parser, "MAX_BLOCKS", 3)
    assert len(parse_net("layer {}" * 3).layer) == 3
    with pytest.raises(UserError, match="limit of 3 blocks"):
        parse_net("layer {}" * 4)


def test_any_text_survives_writing():
    names = ['a"b\\c', "line\nbreak\r\t", "人脸 # {", "\x00\x7f\u2028\ufeff", "'"]
    net = pb.NetParameter(layer=[{"name": name} for name in names])
    assert parse_net(to_text(net)) == net


REFUSED_IN_THE_ZOO = {
    "resnet50_larc_solver": "'larc' is from NVIDIA",
    "spherenet36_e_train": "'contrast_brightness_adjustment' is from",
    "resnet20_arcface_train": "NoiseTolerantFR",
    "malformed_v1_deploy": "not \"Softmax\". Write it without quotes. Did you mean 'SOFTMAX'",
    "cosin_add_m_train": "FocalLoss",
}


@needs_shared
def test_the_zoo_reads_as_in_protobuf_or_is_refused_by_name():
    paths = list((SHARED / "zoo").glob("*/*.prototxt"))
    assert {path.stem for path in paths} > REFUSED_IN_THE_ZOO.keys()
    for path in paths:
        is_solver = "solver" in path.name
        if path.stem in REFUSED_IN_THE_ZOO:
            with pytest.raises(UserError, match=re.escape(REFUSED_IN_THE_ZOO[path.stem])):
                (read_solver if is_solver else read_net)(path)
            continue
        ours, theirs = (pb.SolverParameter() if is_solver else pb.NetParameter() for _ in range(2))
        parser.parse(path.read_text(), "", ours)
        assert ours == text_format.Parse(path.read_text(), theirs), path
        (read_solver if is_solver else read_net)(path)


def test_mutated_text_gives_a_net_or_a_placed_error(tmp_path):
    old = 'input: "a" input_dim: [1, 2, 3, 4] layers { type: DATA data_param { scale: 2 } blobs_lr: 1 }\n'
    old += 'layers { bottom: "a" top: "b" layer { type: "padding" pad: 1 } }\n'
    old += 'layers { bottom: "b" layer { name: "c" type: "conv" kernelsize: 3 weight_filler {} } }'
    seeds = [re.findall(rb"\w+|.", text.encode(), re.DOTALL) for text in (NET, old)]
    words = [*seeds[0], *seeds[1], b"\\", b"-", b"\xff", b"<", b"1e999", b"9" * 30, b"nan", b"\xef\xbc\x93"]
    rng, outcomes, path = random.Random(0), set(), tmp_path / "n"
    for _ in range(3000):
        pieces = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(pieces))
            pieces[start : start + rng.choice([0, 1, 1, 4])] = rng.choices(words, k=rng.randint(0, 1))
        path.write_bytes(b"".join(pieces))
        try:
            text = to_text(read_net(path))
        except UserError as error:
            assert all(re.fullmatch(rf"{path}:\d+: .{{10,400}}", line) for line in str(error).split("\n"))
            outcomes.add("refused")
        else:
            assert to_text(parse_net(text)) == text
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
