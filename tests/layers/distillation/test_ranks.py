"""Distillation and the losses beside it train to the same weights on any number of ranks, and on GPUs."""

import numpy as np
import pytest

from caffepy.devices.cpu.device import CpuTarget
from tests.support import cuda
from tests.support.classifiers import CLASSES, fused, plain, product, train
from tests.support.layers import assert_close, layer
from tests.support.mpi import run_ranks
from tests.support.teachers import source, write_teacher

SHARDED = "need_model_parallel: true"
BOTH = "hard_soft_softmax_param { loss_weight: [0.5, 4] temprature: [1, 2] }"
SOFTENED = "knowledge_distillation_param { temperature: 2 top_k: 4 } softmax_param { temprature: 2 }"
IGNORING = "loss_param { ignore_label: 7 }"
GATHER = layer("Gather", "", "feature label", "all_features all_labels")
# Fewer classes than samples, so that there are triplets.
FEW = {"classes": 4}
BIG = (
    source((1, 5))
    + layer("InnerProduct", product(9), "data", "hidden", "hidden")
    + layer("BatchNorm", "", "hidden", "hidden")
    + layer("InnerProduct", product(CLASSES), "hidden", "logits", "big")
)


def trainings(folder):
    weights = f'weights: "{folder}/teacher.caffemodel"'
    fields = f'teacher_param {{ net: "{folder}/teacher.prototxt" {weights} blob: ["hidden", "logits"] }}'
    teacher = layer("Teacher", fields, "x", "t_feature t_logits") + layer(
        "Silence", "", "t_feature t_logits label", ""
    )
    taught = f'{BOTH} teacher_classifier_param {{ {weights} layer: "big" }}'
    dense, sparse = (layer(kind, SOFTENED, "t_logits", "soft") for kind in ("Softmax", "SparseSoftmax"))

    def loss(kind, fields, bottoms="feature label", tops="loss"):
        return layer(kind, fields, bottoms, tops, "fc")

    def lvq(fields, more=SHARDED, **ends):
        return loss(
            "LvqLoss", f"lvq_loss_param {{ {fields} }} class_tile_param {{ classes: 8 }} {more}", **ends
        )

    students = {
        "dense": plain() + layer("KnowledgeDistillation", IGNORING, "fc t_logits label", "kd"),
        "top k": plain() + layer("KnowledgeDistillation", SOFTENED, "fc t_logits", "kd"),
        "mimicry": loss("FeatureMimicLoss", "feature_mimic_param { distance: COSINE }", "feature t_feature"),
        "dense head": dense + fused(f"{SHARDED} {BOTH}", bottoms="feature label soft"),
        "sparse head": sparse + fused(f"{SHARDED} {BOTH} {IGNORING}", bottoms="feature label soft"),
        "taught head": fused(f"{SHARDED} {taught}", bottoms="feature label t_feature"),
        "taught replicated head": fused(taught, bottoms="feature label t_feature"),
        "taught sampled head": fused(
            f"{SHARDED} {taught} sample_rate: 0.2", bottoms="feature label t_feature"
        ),
    }
    light = f"light_softmax_param {{ num_output: {CLASSES} reallocate_interval: 6 }}"
    return {name: (teacher + layers, {}) for name, layers in students.items()} | {
        "light": (loss("LightSoftmaxWithLoss", f"{light} {IGNORING}", tops="loss accuracy"), {}),
        "LVQ": (lvq(f"num_output: {CLASSES}", f"{SHARDED} {IGNORING}", tops="loss accuracy"), {}),
        "replicated LVQ": (lvq(f"num_output: {CLASSES}", IGNORING, tops="loss accuracy"), {}),
        "GLVQ of two classes": (lvq("num_output: 2 form: GLVQ normalize: false"), {"classes": 2}),
        "LVQ after Gather": (GATHER + lvq(f"num_output: {CLASSES}", bottoms="all_features all_labels"), {}),
        "batch-hard": (loss("OnlineTripletLoss", "loss_param { ignore_label: 3 }"), FEW),
        "semi-hard": (loss("OnlineTripletLoss", "online_triplet_loss_param { mining: SEMI_HARD }"), FEW),
    }


def train_all(folder, names=None, **options):
    chosen = {name: each for name, each in trainings(folder).items() if not names or name in names}
    return {name: train(layers, **sizes, **options) for name, (layers, sizes) in chosen.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    write_teacher(folder, BIG)
    return folder


@pytest.fixture(scope="module")
def alone(folder):
    return train_all(folder)


@pytest.fixture(scope="module", params=[2, 3])
def together(request, folder):
    return run_ranks(request.param, train_all, folder)


@pytest.mark.parametrize("name", trainings(""))
def test_the_rank_count_changes_nothing(name, alone, together):
    for results in together:
        assert_close(results[name], alone[name], 1e-9)


def test_each_loss_teaches_something_of_its_own(alone):
    learned = {np.round(weights["embed/0"], 4).tobytes() for weights in alone.values()}
    twins = {"taught replicated head": "taught head", "dense head": "taught head", "replicated LVQ": "LVQ"}
    assert len(learned) == len(alone) - len(twins)
    for name, twin in twins.items():
        assert_close(alone[name], alone[twin], 1e-9)
    assert (alone["light"]["fc/5"] != np.arange(CLASSES)).any()


def test_padded_tiles_change_nothing(folder, alone, monkeypatch):
    monkeypatch.setattr(CpuTarget, "product_multiple", 7)
    names = ["dense head", "sparse head", "taught head", "taught sampled head", "LVQ", "GLVQ of two classes"]
    for name, weights in train_all(folder, names).items():
        assert_close(weights, alone[name], 1e-9)


def on_gpus(folder, names):
    return train_all(folder, names, device="gpu")


def test_emulated_gpus_train_as_the_cpu_does(folder, alone):
    names = ["top k", "taught sampled head", "light", "LVQ"]
    results = run_ranks(2, on_gpus, folder, names, env=cuda.environment(reverse=True))[0]
    for name in names:
        assert_close(results[name], alone[name], 1e-9)
