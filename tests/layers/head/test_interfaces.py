"""The fused classifier under the command line and the Python API."""

import re

import numpy as np
import pytest

import caffepy
from caffepy.schema import to_text
from tests.support.classifiers import fused, open_solver, plain, solver_for, train, whole_weights
from tests.support.cli import refused
from tests.support.layers import assert_close
from tests.support.training import write_images, write_job


def test_a_bad_label_is_traced_to_its_record(tmp_path):
    body = fused("need_model_parallel: true", bottoms="data label", classes=4)
    solver = write_job(tmp_path, write_images(tmp_path / "images"), body=body)
    message = refused("train", "--solver", solver, "--cpu")
    assert re.search(r"label 4 of .*images, key '\d+' .* outside the range 0 to 3", message)


def test_the_python_solver_trains_a_sampled_head_as_the_command_does(tmp_path):
    layers = fused("sample_rate: 0.2")
    (tmp_path / "solver.prototxt").write_text(to_text(solver_for(layers, "solver_mode: CPU")))
    solver = caffepy.get_solver(str(tmp_path / "solver.prototxt"))
    solver.step(5)
    weights, bias = solver.net.params["fc"]
    expected = train(layers, steps=5)
    assert_close(
        {"fc/0": weights.data, "fc/1": bias.data}, {key: expected[key] for key in ("fc/0", "fc/1")}, 1e-6
    )


def test_weights_move_from_the_fused_to_the_plain_form(tmp_path):
    nets = []
    for name, layers in {"fused": fused(), "plain": plain()}.items():
        source = 'input: "feature" input_shape { dim: 4 dim: 6 } input: "label" input_shape { dim: 4 }\n'
        (tmp_path / name).write_text(source + layers)
        nets.append(caffepy.Net(str(tmp_path / name), caffepy.TEST))
    nets[0].params["fc"][0].data[...] *= 2
    nets[0].save(str(tmp_path / "weights"))
    nets[1].copy_from(str(tmp_path / "weights"))
    inputs = {"feature": np.random.default_rng(0).normal(size=(4, 6)), "label": np.arange(4)}
    results = []
    for net in nets:
        outputs = {name: value.copy() for name, value in net.forward(**inputs).items()}
        net.backward()
        results.append(outputs | {"diff": net.params["fc"][0].diff})
    assert np.abs(results[1]["diff"]).max() > 0
    assert_close(*results, 1e-5)


def of_kind(kind):
    return fused(f"margin_param {{ kind: {kind} sub_centers: 2 }} sample_rate: 0.3", "bias_term: false")


def net_of_kind(folder, kind, phase):
    source = 'input: "feature" input_shape { dim: 4 dim: 6 } input: "label" input_shape { dim: 4 }\n'
    (folder / kind).write_text(source + of_kind(kind))
    net = caffepy.Net(str(folder / kind), phase)
    net.blobs["feature"].data[...] = np.random.default_rng(0).normal(size=(4, 6))
    return net


def running_values(net):
    return [blob.data.item() for blob in net.params["fc"][1:]]


@pytest.mark.parametrize("kind", ["ADAFACE", "CURRICULAR"])
def test_running_values_resume(kind, tmp_path):
    param = solver_for(of_kind(kind), f'snapshot: 2 max_iter: 4 snapshot_prefix: "{tmp_path}/run"')
    ends = []
    for snapshot in (None, f"{tmp_path}/run_iter_2.solverstate"):
        solver = open_solver(param, snapshot)
        solver.solve()
        ends.append(whole_weights(solver))
        solver.close()
    assert "fc/1" in ends[0]
    assert_close(*ends, 0)


@pytest.mark.parametrize("kind", ["ADAFACE", "CURRICULAR"])
def test_only_a_new_training_pass_moves_running_values(kind, tmp_path):
    training, testing = (net_of_kind(tmp_path, kind, phase) for phase in (caffepy.TRAIN, caffepy.TEST))
    first = running_values(training)
    for net in (training, testing):
        net.forward()
    moved = running_values(training)
    training.backward()  # replays forward
    assert running_values(training) == moved != first == running_values(testing)


def test_weights_move_between_kinds_of_margin(tmp_path):
    first_values = {"COMBINED": [], "CURRICULAR": [0], "ADAFACE": [20, 100]}
    for saved_kind in first_values:
        saved = net_of_kind(tmp_path, saved_kind, caffepy.TRAIN)
        saved.forward()
        saved.params["fc"][0].data[...] *= 2
        saved.save(str(tmp_path / "weights"))
        for kind, values in first_values.items():
            net = net_of_kind(tmp_path, kind, caffepy.TEST)
            net.copy_from(str(tmp_path / "weights"))
            assert np.array_equal(net.params["fc"][0].data, saved.params["fc"][0].data)
            assert running_values(net) == (running_values(saved) if kind == saved_kind else values)
