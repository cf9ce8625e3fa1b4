"""Nodes may hold their own copies of a job's files, under any paths. What the files hold must agree."""

import pytest

from caffepy.graph import build_graph
from caffepy.program import Job
from caffepy.schema import parse_net, parse_solver, pb
from caffepy.solver.consistency import net_facts, solver_facts
from tests.support.classifiers import product
from tests.support.layers import cpu, layer
from tests.support.teachers import source, write_teacher


def facts_of_node(folder, seed=0, activation="ReLU", pairs="a b 1"):
    folder.mkdir()
    layers = layer("ReLU", "", "data", "x", "x") + layer("InnerProduct", product(5), "x", "fc", "fc")
    files = write_teacher(folder, source((2, 4)) + layers, seed=seed)
    (folder / "teacher.prototxt").write_text(source((2, 4)) + layers.replace("ReLU", activation))
    classifier = f'teacher_classifier_param {{ weights: "{folder}/teacher.caffemodel" layer: "fc" }}'
    net = source((2, 4)) + layer("Teacher", f'teacher_param {{ {files} blob: "x" }}', "data", "t", "mentor")
    net += layer("InnerProductSoftmaxWithLoss", product(5) + classifier, "data t", "loss", "head")
    (folder / "pairs.txt").write_text(pairs)
    solver = parse_solver(f'verification {{ pairs: "{folder}/pairs.txt" images: "{folder}" blob: "x" }}')
    graph = build_graph(parse_net(net), pb.NetState(phase=pb.TRAIN), Job(cpu().target))
    return net_facts([graph]) | solver_facts(solver)


@pytest.mark.parametrize(
    ("difference", "expected"),
    [
        ({}, []),
        ({"seed": 1}, ["a weights file of layer 'mentor'", "a weights file of layer 'head'"]),
        ({"activation": "TanH"}, ["In net 1 of layer 'mentor' (number 2) of the train net, layer 'x'"]),
        ({"pairs": "a b 0"}, ["The solver's verification"]),
    ],
)
def test_teachers_and_pairs_are_compared_by_what_they_hold(tmp_path, difference, expected):
    first, second = facts_of_node(tmp_path / "one"), facts_of_node(tmp_path / "other", **difference)
    differing = [fact for fact in first if first[fact] != second[fact]]
    assert len(differing) == len(expected)
    assert all(part in fact for part, fact in zip(expected, differing, strict=True))
