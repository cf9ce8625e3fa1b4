"""Our own models give no finding. Each of those on other people's nets has been read, and is true."""

import pytest

from caffepy.diagnose.findings import Subject, findings_by_rule
from caffepy.graph import build_graph
from caffepy.graph.state import named_stages
from caffepy.program import Job
from caffepy.schema import parse_net, pb, read_net, read_solver
from caffepy.solver.training import Training
from tests.diagnose.findings.jobs import CLASSIFIER, dummy
from tests.graph.test_zoo import INCOMPLETE, NETS, ZOO, planned, sample_shape
from tests.schema.test_parser import REFUSED_IN_THE_ZOO
from tests.support.data import encoded, random_images, write_dataset
from tests.support.layers import cpu
from tests.support.paths import ROOT, needs_shared

SOLVERS = sorted((ROOT / "models").glob("*/*solver.prototxt"))
GREY = {"mnist": 28, "omniglot": 52}


def dry_job():
    return Job(cpu().target, dry=True)


def summary(subject):
    """The number of places that each rule speaks of."""
    return {rule: len(set(findings)) for rule, findings in findings_by_rule(subject).items()}


@pytest.mark.parametrize("path", SOLVERS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_our_models(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(ROOT / "models")
    solver = read_solver(path)
    solver.net = str(path.parent / solver.net.rpartition("/")[2])
    net = read_net(solver.net)
    for seed, source in enumerate(filter(None, (layer.data_param.source for layer in net.layer))):
        shape = next(((size, size, 1) for word, size in GREY.items() if word in source), (36, 36, 3))
        (tmp_path / source).parent.mkdir(parents=True, exist_ok=True)
        write_dataset(
            source,
            map(encoded, random_images(8, shape, seed)),
            range(8),
            "mxrecord" if source.endswith(".rec") else "lmdb",
        )
    # The stage "stored" needs the targets of a trained teacher.
    stages = [[stage] for stage in sorted(named_stages(net) - {"stored"})]
    for stage in [*stages, []]:
        solver.train_state.stage[:] = stage
        assert findings_by_rule(Subject.of_training(Training(solver, dry_job()))) == {}, stage


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks" / "nets").iterdir()), ids=lambda path: path.stem)
def test_our_timed_nets(path):
    solver = pb.SolverParameter(net=str(path), base_lr=0.01, lr_policy="fixed", weight_decay=1e-4)
    is_trained = path.stem not in ("pnet", "rnet")
    subject = (
        Subject.of_training(Training(solver, dry_job()))
        if is_trained
        else Subject.of_net(planned(path, pb.TEST))
    )
    assert findings_by_rule(subject) == {}


IN_THE_ZOO = {
    # A `std` in xavier fillers.
    "BVLC__caffe/googlenet_deploy": {"unread_fields": 57},
    "lijingling__caffeformpi/stn_resnet_train": {"unread_fields": 1},
    "soeaver__caffe-model/inception_v3_deploy": {"unread_fields": 94},
    # moving_average_fraction beside use_global_stats: true.
    "xialuxi__arcface-caffe/mxnet_face_deploy": {"unread_fields": 79},
    "happynear__AMSoftmax/face_train_test": {"test_mirrored_at_random": 1},
    "happynear__AMSoftmax/face_train_test_wo_fn": {"test_mirrored_at_random": 1},
    "ydwen__caffe-face/face_train_test": {"test_mirrored_at_random": 1},
    # It has no fillers, as it is meant to start from trained weights.
    "yjxiong__caffe/vgg_16_rgb_train_val_fast": {"rectified_from_zero": 15},
}


@needs_shared
@pytest.mark.slow
def test_the_nets_of_the_zoo():
    found = {}
    for path in (path for path in NETS if path.stem not in INCOMPLETE):
        if "deploy" in path.stem:
            subject = Subject.of_net(planned(path, pb.TEST))
        else:
            solver = pb.SolverParameter(net=str(path), base_lr=0.01, lr_policy="fixed", weight_decay=1e-4)
            sources = (layer for layer in read_net(path).layer if not layer.bottom)
            if any(pb.NetStateRule(phase=pb.TEST) in layer.include for layer in sources):
                solver.MergeFrom(pb.SolverParameter(test_iter=[1], test_interval=1))
            subject = Subject.of_training(Training(solver, dry_job(), sample_shape=sample_shape(path)))
        found[f"{path.parent.name}/{path.stem}"] = summary(subject)
    assert {name: findings for name, findings in found.items() if findings} == IN_THE_ZOO


IN_ITS_SOLVERS = {
    "NVIDIA__caffe/solver_type_adam": {"unread_solver_fields": 1},  # power, with lr_policy "fixed"
    "happynear__AMSoftmax/face_solver": {"tested_only_before_training": 1},
    "intel__caffe/resnet50_warmup_solver_crlf": {
        "rate_that_cannot_work": 2,
        "tested_only_before_training": 1,
    },
    "shelhamer__fcn.berkeleyvision.org/voc_fcn8s_solver": {"tested_only_before_training": 1},
}


@needs_shared
def test_the_solvers_of_the_zoo():
    found = {}
    graph = build_graph(parse_net(dummy() + CLASSIFIER), pb.NetState(phase=pb.TRAIN), dry_job())
    for path in (path for path in sorted(ZOO.glob("*/*solver*")) if path.stem not in REFUSED_IN_THE_ZOO):
        found[f"{path.parent.name}/{path.stem}"] = summary(Subject(graph, solver=read_solver(path)))
    assert {name: findings for name, findings in found.items() if findings} == IN_ITS_SOLVERS
