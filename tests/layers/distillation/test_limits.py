"""Targets that do not fit are refused by name, and those that do stay within their memory."""

import pytest

from caffepy.errors import UserError
from caffepy.program import Job
from caffepy.program.planner import plan_memory
from caffepy.schema import parse_solver
from caffepy.solver.training import Training
from tests.layers.cases.distillation import DENSE, LABELS, SPARSE, divergence, mimic, soft_head
from tests.support.classifiers import product
from tests.support.layers import Harness, cpu, layer
from tests.support.teachers import source, write_teacher

TEACHER = 'teacher_classifier_param { weights: "teacher.caffemodel" layer: "big" }'
FEATURES = {"label": LABELS, "features": (6, 9)}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (divergence("", teacher=(6, 36)), r"'x' have shape \(6, 37\), and the teacher's 'teacher' \(6, 36\)"),
        (divergence("", 0), "temperature must be positive"),
        (divergence("", top_k=38), "list 1 to 37 classes here, not 38"),
        (divergence("", top_k=2, teacher=SPARSE), "top_k is 2, but the targets list 3"),
        (divergence("", label=LABELS), "third bottom if ignore_label is set"),
        (divergence("", teacher=SPARSE + 40), "sample . of the batch list class .., of 37 classes"),
        (mimic("", "project: false", (6, 9)), "student has 20 features and the teacher 9"),
        (mimic("", teacher=(5, 20)), "a row for each sample"),
        (soft_head("", soft=DENSE[:, 1:]), r"soft targets of shape \(6, 37\) .* 'soft' has shape \(6, 36\)"),
        (soft_head("", soft=DENSE, more=DENSE), "one must be 6 labels"),
        (soft_head("", "sample_rate: 0.5", label=LABELS, soft=DENSE), "remove sample_rate"),
        (soft_head("", "loss_param { ignore_label: 1 }", soft=DENSE), "need a bottom of labels"),
        (soft_head("", "hard_soft_softmax_param { temprature: [1, 2] }", soft=DENSE), "one for each target"),
        (soft_head("", TEACHER, label=LABELS), "needs the teacher's features"),
        (soft_head("", TEACHER.replace("big", "bigg"), **FEATURES), "no weights for a layer 'bigg'.*'big'"),
        (soft_head("", TEACHER, **FEATURES), r"shapes \[\(40, 9\), \(40,\)\], where 37 classes"),
    ],
)
def test_refusals(tmp_path, monkeypatch, case, message):
    monkeypatch.chdir(tmp_path)
    write_teacher(tmp_path, source((1, 9), "x") + layer("InnerProduct", product(40), name="big"))
    with pytest.raises(UserError, match=f"layer '\\w+': .*{message}"):
        Harness(case, cpu()).run()


def test_a_million_classes_never_meet_the_batch_in_one_tensor():
    batch, classes, ranks = 256, 1_000_000, 4
    fields = f"{product(classes)} {TEACHER} need_model_parallel: true"
    inputs = source((batch, 128), "x") + source((batch,), "label") + source((batch, 512), "features")
    net = inputs + layer("InnerProductSoftmaxWithLoss", fields, "x label features", "loss")
    training = Training(parse_solver(f"net_param {{ {net} }}"), Job(cpu().target, ranks=ranks, dry=True))
    buffers = {x.buffer for op in training.step.passes[0].program.ops for x in op.tensors}
    assert max(each.nbytes for each in buffers if each.persistent) == classes // ranks * 512 * 4
    assert plan_memory(training.step.passes[0].program).nbytes < 0.1 * batch * classes * 4
