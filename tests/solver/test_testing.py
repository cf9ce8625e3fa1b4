import re

import pytest

from tests.support import cli
from tests.support.mpi import run_ranks
from tests.support.training import DATA, messages, write_job


@pytest.fixture(scope="module")
def trained(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cli.run("train", "--cpu", "--solver", write_job(folder, images, max_iter=4))
    return folder / "run_iter_4.caffemodel"


def command(folder, images, trained, batch):
    write_job(folder, images, data=DATA.replace("batch_size: 8", f"batch_size: {batch}"))
    return "test", "--cpu", "--model", folder / "net.prototxt", "--weights", trained


def log_of(*words):
    return cli.run(*words).stderr


def means(log):
    return [float(value) for value in re.findall(r"\] (?:Loss:|accuracy =) (\S+)", log)]


@pytest.fixture
def exact(images, trained, tmp_path):
    return means(log_of(*command(tmp_path / "whole", images, trained, 103), "--iterations", 1))


@pytest.mark.parametrize("batch", [1, 25, 200])
def test_all_takes_every_sample_once_at_any_batch_size(batch, exact, images, trained, tmp_path):
    assert means(log_of(*command(tmp_path, images, trained, batch), "--all")) == pytest.approx(
        exact, rel=2e-5
    )


def test_ranks_divide_the_batches_and_the_log_has_them_in_order(exact, images, trained, tmp_path):
    words = (*command(tmp_path, images, trained, 15), "--all")
    log = run_ranks(4, log_of, *words)[0]
    assert means(log) == pytest.approx(exact, rel=2e-5)
    assert re.findall(r"Batch (\d+), loss", log) == list("0123456")
    assert re.findall("Batch .*accuracy.*", log) == re.findall("Batch .*accuracy.*", log_of(*words))


def test_all_needs_a_data_layer(trained, tmp_path):
    inputs = """layer {{ name: "data" type: "DummyData" top: "data" top: "label"
                dummy_data_param {{ shape {{ dim: [2, 3, 8, 8] }} shape {{ dim: 2 }} }} }}"""
    write_job(tmp_path, "", data=inputs)
    words = ("test", "--cpu", "--model", tmp_path / "net.prototxt", "--weights", trained)
    assert "no data layer" in cli.refused(*words, "--all")
    assert "Running for 50 iterations." in log_of(*words)


def test_each_test_net_has_its_own_state_and_count(images, tmp_path):
    extra = """layer {{ name: "mean" type: "Pooling" bottom: "data" top: "mean" include {{ stage: "second" }}
               pooling_param {{ pool: AVE global_pooling: true }} }}"""
    fields = {"test_iter": [1, 2], "test_state": "[{}, {stage: 'second'}]", "test_interval": 2, "max_iter": 2}
    solver = write_job(tmp_path, images, data=DATA + extra, test_initialization="false", **fields)
    lines = [line for line in messages(log_of("train", "--cpu", "--solver", solver)) if "Test" in line]
    assert lines[0] == "Iteration 2, Testing net (#0)" and lines[3] == "Iteration 2, Testing net (#1)"
    assert sum("mean = " in line for line in lines[3:]) == 8 * 3 and len(lines) == 30
