"""Fields that are set and have no effect."""

import pytest

from caffepy.diagnose.findings import Subject, layer_fields
from caffepy.graph import build_graph
from caffepy.layer_types import Layer, registry
from caffepy.program import Job
from caffepy.schema import parse_net, pb
from tests.diagnose.findings.jobs import (
    CLASSIFIER,
    XAVIER,
    assert_finds,
    data,
    dummy,
    found,
    loss,
    product,
    table,
)
from tests.support.layers import all_cases, cpu, layer


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("ReLU", "dropout_param { dropout_ratio: 0.2 }", "ReLU does not read dropout_param"),
        ("PReLU", "relu_param { negative_slope: 0.1 }", "PReLU does not read relu_param"),
        ("TanH", "transform_param { mirror: true }", "TanH does not read transform_param"),
        ("Scale", "scale_param { bias_filler { value: 1 } }", "scale_param.bias_filler has no effect"),
        ("Scale", "scale_param { filler { type: 'msra' std: 0.1 } }", "scale_param.filler.std has no"),
        ("Scale", "scale_param { filler { std: 0.1 value: 1 } }", "scale_param.filler.std has no effect"),
        ("Bias", "scale_param { axis: 0 }", "scale_param.axis has no effect; move axis to bias_param"),
    ],
)
def test_a_field_that_a_layer_does_not_read(kind, fields, expected):
    net = dummy() + layer(kind, fields, "x", "y", "odd") + product(bottom="y") + loss()
    assert_finds(f"unread_fields odd: {expected}", net)


def test_a_field_in_the_wrong_message_is_shown_its_place(images):
    accuracy = layer("Accuracy", "loss_param { ignore_label: 7 }", "fc label", "accuracy")
    (message,) = (each for each in found(dummy() + CLASSIFIER + accuracy) if each.startswith("unread"))
    assert "move ignore_label to accuracy_param" in message
    net = data(images, "shuffle: true mirror: true") + product(outputs=5) + loss()
    assert_finds("unread_fields data: ...move mirror to transform_param", net)
    assert_finds("unread_fields data: data_param.rand_skip", net.replace("mirror: true", "rand_skip: 3"))
    assert_finds("fields_for_another_format data", net.replace("mirror: true", "label_column: 0"))


def test_fields_that_are_read_late_or_in_one_phase_or_change_no_result_pass(tmp_path):
    source = table(tmp_path / "a.h5", "shuffle: true", x=[[0.0, 1]] * 8, label=[0, 1] * 4)
    body = layer("BatchNorm", "batch_norm_param { moving_average_fraction: 0.9 eps: 0.1 }", "x", "x")
    body += layer("Normalize", "normalize_param { bp_norm: true fix_gradient: true }", "x", "unit norm")
    body += layer("ReLU", "relu_param { engine: CAFFE }", "unit", "unit")
    body += product(bottom="unit", fields=XAVIER + " bias_term: false bias_filler { value: 0 }")
    assert found(source + body + loss()) == []
    graph = build_graph(parse_net(source + body + loss()), pb.NetState(phase=pb.TEST), Job(cpu().target))
    assert list(layer_fields.unread_fields(Subject.of_net(graph))) == []


def test_a_users_layer_is_judged_by_what_it_reads(monkeypatch):
    class Gain(Layer):
        def forward(self, t, bottoms):
            return [t.scale(bottoms[0], self.spec.power_param.scale)]

    class Copier(Layer):
        def forward(self, t, bottoms):
            pb.PowerParameter().CopyFrom(self.spec.power_param)  # which takes no stand-in
            return bottoms

    registry.layer_classes()
    monkeypatch.setitem(registry._classes, "Gain", Gain)
    monkeypatch.setitem(registry._classes, "Copier", Copier)
    net = dummy() + layer("Gain", "power_param { scale: 2 shift: 1 }", "x", "x") + CLASSIFIER
    assert_finds("unread_fields Gain: power_param.shift", net)
    assert found(net.replace("Gain", "Copier")) == []


@pytest.mark.slow
def test_every_layer_case_can_be_watched_and_reads_its_fields():
    unread = set()
    for case in all_cases():
        graph = build_graph(parse_net(case.prototxt), pb.NetState(phase=case.phase), Job(cpu().target))
        for node in graph.nodes:  # A field that no layer has makes the twins run to the end.
            layer_fields.fields_read(node, [("absent",)])
        unread |= {
            (case.name, each.message.split()[0]) for each in layer_fields.unread_fields(Subject.of_net(graph))
        }
    sized_twice = "Interp, shrink_factor: 2 height: 9 width: 9"
    assert unread == {  # which Caffe and the fork ignore there too
        ("lrn within", "lrn_param.k"),
        (sized_twice, "interp_param.height"),
        (sized_twice, "interp_param.width"),
    }


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("stepvalue: 2", 'unread_solver_fields None: stepvalue has no effect with lr_policy "fixed"'),
        ("lr_policy: 'multistep' gamma: 0.1 stepvalue: 2 stepsize: 5", "unread_solver_fields None: stepsize"),
        ("lr_policy: 'poly' power: 1 gamma: 0.1", "unread_solver_fields None: gamma"),
        ("momentum2: 0.9", 'unread_solver_fields None: momentum2 has no effect with type "SGD"'),
        ("type: 'AdaDelta' momentum: 0.9 rms_decay: 0.9 delta: 1", "unread_solver_fields None: rms_decay"),
        ("warmup_start_lr: 0.001", "solver_fields_that_need_others ...without warmup_iter"),
        ("average_loss: 10", "solver_fields_that_need_others ...without display"),
        ("metrics_file: 'm.jsonl'", "solver_fields_that_need_others ...without display"),
        ("regularization_type: 'L1'", "solver_fields_that_need_others ...without weight_decay"),
        ("test_interval: 2", "solver_fields_that_need_others ...without test_iter"),
        ("base_lr: 0", "rate_that_cannot_work ...positive rate"),
        ("lr_policy: 'poly'", "rate_that_cannot_work ...set power"),
        ("lr_policy: 'multistep' gamma: 0.1", "rate_that_cannot_work ...give a stepvalue"),
        ("lr_policy: 'step' gamma: 10 stepsize: 2", "rate_that_cannot_work ...grow"),
        ("lr_policy: 'step' gamma: 0.1 stepsize: 9", "rate_that_cannot_work ...before its rate first drops"),
        ("snapshot: 9", "never_saved"),
        ("warmup_iter: 10", "rate_that_cannot_work ...warm-up"),
        ("type: 'Adam'", "update_that_cannot_work ...beta1"),
        ("clip_gradients: 0", "update_that_cannot_work ...erases"),
        ("debug_info: true display: 1", "costly_debugging"),
        ("train_state { stage: 'fine' }", "stages_that_select_nothing ...'fine'"),
    ],
)
def test_solver_fields(fields, expected):
    assert_finds(expected, dummy() + CLASSIFIER, fields)


def test_net_fields():
    assert_finds("idle_net_fields ...set the solver's", "debug_info: true" + "\n" + dummy() + CLASSIFIER)
    assert_finds(
        "idle_net_fields ...Did you mean 'loss'?", dummy() + CLASSIFIER + "mem_param { exclude_blob: 'los' }"
    )
    decaying = dummy() + product(more="param { decay_mult: 2 }") + loss()
    assert_finds("decay_mult_without_decay fc", decaying)
    assert found(decaying, "weight_decay: 0.001") == []
    both = loss(fields="propagate_down: true propagate_down: true")
    assert_finds("gradient_asked_for_labels loss", dummy() + product() + both)


def test_a_layer_that_breaks_a_rule_does_not_stop_the_job(monkeypatch):
    class Boxes(Layer):
        bounds = "its own"

        def forward(self, t, bottoms):
            return [t.scale(bottoms[0], 2)]

    registry.layer_classes()
    monkeypatch.setitem(registry._classes, "Boxes", Boxes)
    net = dummy() + product() + layer("Boxes", "", "fc", "fc") + loss()
    assert_finds("wrong_kind_of_scores None: ...was skipped", net)
