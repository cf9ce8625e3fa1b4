"""Small jobs, and what the rules find in them."""

from pathlib import Path

import h5py
import numpy as np

from caffepy.diagnose.findings import Subject, findings_by_rule
from caffepy.program import Job
from caffepy.schema import parse_solver
from caffepy.solver.training import Training
from tests.support.layers import cpu, layer

TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"
XAVIER = 'weight_filler { type: "xavier" }'


def dummy(shape="dim: 8 dim: 4", labels="dim: 8"):
    fillers = 'data_filler { type: "gaussian" } data_filler {}'
    fields = f"dummy_data_param {{ shape {{ {shape} }} shape {{ {labels} }} {fillers} }}"
    return layer("DummyData", fields, "", "x label")


def product(name="fc", bottom="x", outputs=3, fields=XAVIER, more=""):
    return layer(
        "InnerProduct", f"inner_product_param {{ num_output: {outputs} {fields} }} {more}", bottom, name, name
    )


def loss(kind="SoftmaxWithLoss", bottoms="fc label", fields=""):
    return layer(kind, fields, bottoms, "loss", "loss")


def data(source, fields="", more="", tops="x label", name="data"):
    return layer("Data", f'data_param {{ source: "{source}" batch_size: 4 {fields} }} {more}', "", tops, name)


def image_data(listing, fields="", more="", tops="x label", name="data"):
    place = f'source: "{listing}" root_folder: "{Path(listing).parent}/"'
    return layer("ImageData", f"image_data_param {{ {place} batch_size: 4 {fields} }} {more}", "", tops, name)


def table(path, fields="", name="data", batch=4, **columns):
    with h5py.File(path, "w") as file:
        file.update({key: np.asarray(values) for key, values in columns.items()})
    fields = f'hdf5_data_param {{ source: "{path}" batch_size: {batch} {fields} }}'
    return layer("HDF5Data", fields, "", " ".join(columns), name)


CLASSIFIER = product() + loss()


def solver_text(net, fields=""):
    usual = {"base_lr": 0.01, "lr_policy": '"fixed"', "max_iter": 4, "snapshot_after_train": "false"}
    left = " ".join(f"{name}: {value}" for name, value in usual.items() if f"{name}:" not in fields)
    return f"{left} {fields} net_param {{\n{net} }}"


def found(net, fields=""):
    """Each finding of a dry run as "rule layer: message"."""
    training = Training(parse_solver(solver_text(net, fields), "solver"), Job(cpu().target, dry=True))
    findings = findings_by_rule(Subject.of_training(training))
    return sorted({f"{rule} {each.layer}: {each.message}" for rule in findings for each in findings[rule]})


def assert_finds(expected, net, fields=""):
    """`expected` is the start of the only finding, then after "..." some later words of it."""
    findings = found(net, fields)
    start, _, words = expected.partition("...")
    assert len(findings) == 1 and findings[0].startswith(start) and words in findings[0], findings
