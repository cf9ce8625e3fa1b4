"""The rules by which a prototxt becomes a graph, beside BVLC Caffe's."""

import re
from itertools import product

import numpy as np
import pytest

from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.program import Job
from caffepy.schema import parse_net, pb, read_net
from tests.support.bvlc import ask_caffe
from tests.support.layers import Case, cpu, layer
from tests.support.paths import needs_caffe


def built(text, **state):
    return build_graph(parse_net(text), pb.NetState(**state), Job(cpu().target))


def over_x(text):
    return Case("", text, {"x": (2, 3)}).prototxt


def dense(name, fields="", bottom="x", width=3):
    return layer(
        "InnerProduct", f"inner_product_param {{ num_output: {width} }} {fields}", bottom, name, name
    )


RULES = {
    "always": "",
    "phased": "phase: TEST",
    "train": "include { phase: TRAIN }",
    "untested": "exclude { phase: TEST }",
    "middle": "include { min_level: 1 max_level: 2 }",
    "both": 'include { stage: "a" stage: "b" }',
    "either": 'include { stage: "a" } include { phase: TEST min_level: 3 }',
    "alone": 'include { stage: "a" not_stage: "b" }',
    "unless": 'exclude { stage: "b" max_level: 0 } exclude { min_level: 3 }',
}
RULED = over_x("".join(layer("TanH", rule, "x", name, name) for name, rule in RULES.items()))


@pytest.mark.parametrize(
    ("state", "names"),
    [
        ({"phase": pb.TRAIN}, "train untested unless"),
        ({"phase": pb.TEST, "level": 2, "stage": ["a"]}, "middle either alone unless"),
        ({"phase": pb.TEST, "level": 3}, "either"),
        ({"phase": pb.TEST, "stage": ["b", "a"]}, "both either"),
    ],
)
def test_rules_choose_the_layers(state, names):
    graph, expected = built(RULED, **state), ["always", "phased", *names.split()]
    assert [each.name for each in graph.layers] == ["input", *expected]
    assert [value.name for value in graph.outputs] == sorted(expected)
    assert [each.training for each in graph.layers[1:3]] == [state["phase"] == pb.TRAIN, False]


@needs_caffe
def test_every_state_gives_the_layers_and_outputs_of_caffe():
    states = list(product((pb.TRAIN, pb.TEST), range(-1, 4), ([], ["a"], ["b"], ["a", "b"])))
    jobs = [{"prototxt": RULED, "phase": p, "level": level, "stages": stages} for p, level, stages in states]
    for (phase, level, stages), answer in zip(states, ask_caffe(jobs), strict=True):
        graph = built(RULED, phase=phase, level=level, stage=stages)
        assert [each.name for each in graph.layers] == [
            n for n in answer["layers"] if not n.endswith("_split")
        ]
        assert [value.name for value in graph.outputs] == list(answer["outputs"])


def test_a_loss_without_a_top_counts_but_is_no_output():
    graph = built(over_x(dense("a") + layer("EuclideanLoss", "", "a x", "")))
    assert not graph.outputs
    assert [top.loss_weight for top in graph.nodes[-1].tops] == [1]


def test_a_shared_parameter_is_one_and_takes_multipliers_from_any_user():
    later = 'param { name: "w" lr_mult: 3 } param { decay_mult: 0 }'
    graph = built(over_x(dense("a", 'param { name: "w" decay_mult: 2 }') + dense("b", later)))
    found = [(each.name, each.lr_mult, each.decay_mult) for each in graph.parameters]
    assert found == [("a/0", 3, 2), ("a/1", 1, 1), ("b/1", 1, 0)]
    assert graph.layers[1].parameters[0] is graph.layers[2].parameters[0]


def test_batch_norm_statistics_never_learn():
    graph = built(
        over_x(layer("BatchNorm", "param { lr_mult: 1 } param { lr_mult: 1 } param { lr_mult: 1 }"))
    )
    assert [each.lr_mult for each in graph.parameters] == [0, 0, 0]


SHARED_W = 'param { name: "w" lr_mult: 1 }'
MISTAKES = {
    layer("Convolutoin"): "unknown layer type 'Convolutoin'. Did you mean 'Convolution'",
    dense("conv1") + layer("TanH", "", "conv_1"): "no earlier layer has a top 'conv_1'. Did you mean 'conv1'",
    layer("TanH", "", "later") + dense("later"): "Check the order of the layers",
    dense("y") + layer("TanH"): "an earlier top is named 'y' too",
    layer("TanH", "", "x x"): "TanH takes 1 bottom(s), but has 2",
    layer("Eltwise"): "takes at least 2 bottom(s), but has 1",
    layer("TanH", "", "x", "y z"): "TanH takes 1 top(s), but has 2",
    layer("TanH", "include { phase: TRAIN } exclude { phase: TEST }"): "`exclude` rules, not both",
    layer("Eltwise", "propagate_down: true", "x x"): "give propagate_down for all bottoms or none",
    layer("Split", "loss_weight: 1", "x", "y z"): "give loss_weight for all tops or none",
    dense("y", "param {} param {} param {}"): "3 `param` entries, but only 2 blobs",
    dense("a", SHARED_W) + dense("b", SHARED_W, width=4): "has shape (4, 3) here but (3, 3) in a/0",
    dense("a", SHARED_W) + dense("b", 'param { name: "w" share_mode: PERMISSIVE }', width=4): "equal counts",
    dense("a", SHARED_W) + dense("b", SHARED_W.replace("1", "2")): "has lr_mult 2 here but 1 earlier",
}


@pytest.mark.parametrize("text", MISTAKES, ids=list(MISTAKES.values()))
def test_a_mistake_names_its_line_and_layer(text, tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(over_x(text))
    with pytest.raises(UserError, match=re.escape(MISTAKES[text])) as caught:
        build_graph(read_net(path), pb.NetState(), Job(cpu().target))
    line, name = re.match(rf"{path}:(\d+): layer '(\w+)': ", str(caught.value)).groups()
    assert f'name: "{name}"' in path.read_text().splitlines()[int(line) - 1]


@needs_caffe
def test_caffe_refuses_the_same_mistakes():
    texts = [*MISTAKES, dense("y")]
    answers = ask_caffe([{"prototxt": over_x(text), "phase": pb.TEST} for text in texts])
    assert [text for text, answer in zip(texts, answers, strict=True) if isinstance(answer, dict)] == texts[
        -1:
    ]
    assert np.shape(answers[-1]["top y"]) == (2, 3)
