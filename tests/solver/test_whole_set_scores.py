"""A test of every sample gives the same scores at any batch size, whichever samples are ignored."""

import re

import numpy as np
import pytest

import caffepy
from tests.diagnose.findings.jobs import table
from tests.support import cli
from tests.support.layers import layer

LABELS = np.array([0, 0, 0, 0, 0, 9, 9, 9, 9, 9, 9, 9, 1, 9, 9, 9])
IGNORE = "ignore_label: 9"
SAME = "inner_product_param { num_output: 2 bias_term: false } blobs { data: [1, 0, 0, 1] }"
BODY = (
    layer("Accuracy", f"accuracy_param {{ {IGNORE} }}", "x label", "accuracy recall")
    + layer("SoftmaxWithLoss", f"loss_param {{ {IGNORE} }}", "x label", "loss")
    + layer("InnerProductSoftmaxWithLoss", f"{SAME} loss_param {{ {IGNORE} }}", "x label", "head hits")
)
LOSS = np.log(1 + np.e) - 5 / 6


def command(folder, batch):
    model, weights = folder / "net.prototxt", folder / "w.caffemodel"
    model.write_text(table(folder / "a.h5", batch=batch, x=np.tile([1.0, 0], (16, 1)), label=LABELS) + BODY)
    caffepy.set_mode_cpu()
    caffepy.Net(model, caffepy.TEST).save(weights)
    return ("test", "--cpu", "--model", model, "--weights", weights)


def scores(log):
    return [float(each) for each in re.findall(r"\] (?:Loss:|\w+ =) (\S+)", log)]


@pytest.mark.parametrize(("batch", "ranks"), [(16, 1), (5, 1), pytest.param(3, 2, marks=pytest.mark.slow)])
def test_batches_are_weighed_by_the_samples_that_count(batch, ranks, tmp_path):
    words = (*command(tmp_path, batch), "--all")
    log = (cli.spawn(*words, ranks=ranks) if ranks > 1 else cli.run(*words)).stderr
    assert scores(log) == pytest.approx([2 * LOSS, 5 / 6, LOSS, 5 / 6, LOSS, 1, 0], abs=1e-5)


def test_a_number_of_batches_gives_caffes_mean_and_a_warning(tmp_path):
    log = cli.run(*command(tmp_path, 4), "--iterations", 4).stderr
    assert scores(log)[1] == 0.5 and "--all would weigh them rightly" in log
