"""LvqLoss and OnlineTripletLoss against a few lines of PyTorch."""

import numpy as np
import pytest

from tests.layers.cases.metric import CASES, LABELS, triplet
from tests.support.layers import Case, Harness, cpu, layer
from tests.support.references import assert_like_torch, named


def distances(torch, x, y, name):
    if "as they are" not in name:
        x, y = map(torch.nn.functional.normalize, (x, y))
    return (x[:, None] - y).square().sum(2)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("hinge", lambda own, rival: (own - rival + 0.2).relu()),
        ("hinge, as they are", lambda own, rival: (own - rival - 9).relu()),
        ("ratio", lambda own, rival: (4 * (own - rival) / (own + rival)).sigmoid()),
        ("ratio, as they are", lambda own, rival: (2 * (own - rival) / (own + rival)).sigmoid()),
    ],
)
def test_lvq(name, form):
    def loss(torch, x, label, prototypes):
        d, own = distances(torch, x[label >= 0], prototypes, name), label[label >= 0].long()[:, None]
        return form(d.gather(1, own)[:, 0], d.scatter(1, own, torch.inf).min(1).values).mean()

    assert_like_torch(named(CASES, name), loss)


@pytest.mark.parametrize(
    ("name", "margin"),
    [
        ("batch-hard", 0.2),
        ("batch-hard, as they are", -15),
        ("semi-hard", 0.2),
        ("semi-hard, as they are", 2),
    ],
)
def test_triplets(name, margin):
    def loss(torch, x, label):
        x, label, terms = x[label >= 0], label[label >= 0], []
        for anchor, d in enumerate(distances(torch, x, x, name)):
            positives = d[(label == label[anchor]) & (torch.arange(len(x)) != anchor)]
            negatives = d[label != label[anchor]]
            if "semi" in name:
                terms += [p - min(negatives[negatives > p], default=negatives.max()) for p in positives]
            elif len(positives):
                terms.append(positives.max() - negatives.min())
        return (torch.stack(terms) + margin).relu().mean()

    assert_like_torch(named(CASES, name), loss)


@pytest.mark.parametrize("mining", ["BATCH_HARD", "SEMI_HARD"])
@pytest.mark.parametrize("labels", [np.zeros(LABELS.size), np.arange(LABELS.size)], ids=["alike", "distinct"])
def test_a_batch_without_triplets_teaches_nothing(mining, labels):
    harness = Harness(triplet("", f"mining: {mining}"), cpu())
    results = harness.run(harness.values() | {"input label": labels})
    assert results["top loss"] == 0 and not results["gradient of input x"].any()


def test_lvq_accuracy_is_that_of_the_nearest_prototype():
    fields = "lvq_loss_param { num_output: 5 normalize: false } class_tile_param { classes: 2 }"
    layers = layer("LvqLoss", fields, "x label", "loss accuracy", "fc")
    harness = Harness(Case("", layers, {"x": (40, 3), "label": np.arange(40) % 5}), cpu())
    x, labels, prototypes, _ = harness.values().values()
    nearest = np.square(x[:, None] - prototypes).sum(2).argmin(1)
    assert 0 < harness.run()["top accuracy"] == pytest.approx(np.mean(nearest == labels))
