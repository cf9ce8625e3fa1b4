"""Small trainings on drawn data, for comparing a classifier's forms and rank counts."""

from dataclasses import replace

import numpy as np

from caffepy import comm
from caffepy.runtime.opening import device_request
from caffepy.schema import parse_solver
from caffepy.solver.solver import Solver
from tests.support.layers import layer

CLASSES = 53
BATCH = 12  # over all ranks
_FILLERS = 'weight_filler { type: "gaussian" std: 0.3 } bias_filler { type: "gaussian" std: 0.3 }'


def product(outputs, fields=""):
    return f"inner_product_param {{ num_output: {outputs} {_FILLERS} {fields} }}"


def fused(fields="", product_fields="", bottoms="feature label", classes=CLASSES):
    fields = f"{product(classes, product_fields)} class_tile_param {{ classes: 8 kept_mb: 0.001 }} {fields}"
    return layer("InnerProductSoftmaxWithLoss", fields, bottoms, "loss accuracy", "fc")


def plain(loss_fields="", accuracy_fields="", classes=CLASSES):
    return (
        layer("InnerProduct", product(classes), "feature", "fc", "fc")
        + layer("SoftmaxWithLoss", loss_fields, "fc label", "loss")
        + layer("Accuracy", accuracy_fields, "fc label", "accuracy")
    )


def solver_for(layers, fields="", classes=CLASSES, batch=BATCH):
    """`layers` follow the blobs `feature` and `label`, whose values do not depend on the rank count."""
    own = batch // comm.world().size
    data = f"""dummy_data_param {{ shape {{ dim: {own} dim: 5 }} shape {{ dim: {own} }}
        data_filler {{ type: "gaussian" }} data_filler {{ type: "uniform" max: {classes} }} }}"""
    net = layer("DummyData", data, "", "x label") + layer("InnerProduct", product(6), "x", "feature", "embed")
    param = parse_solver(
        f'base_lr: 0.05 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.01 random_seed: 3 max_iter: 20 '
        f"precision: FP64 net_param {{ {net} {layers} }}"
    )
    param.MergeFrom(parse_solver(fields))
    return param


def open_solver(param, snapshot=None, device="cpu"):
    request = device_request(solver=param)
    return Solver(param, replace(request, mode=device, threads=1), snapshot)


def whole_weights(solver):
    """Each parameter, with the shards joined."""
    weights = {}
    for parameter in solver.training.graph.parameters:
        own = solver.runtime.memory.read(parameter.data)
        parts = [own] if parameter.rows is None else comm.world().allgather_object(own)
        weights[parameter.name] = np.concatenate(parts)
    return weights


def train(layers, fields="", steps=20, device="cpu", **sizes):
    """The weights after some steps, and the ranks' mean outputs at the last."""
    solver = open_solver(solver_for(layers, fields, **sizes), device=device)
    for _ in range(steps):
        solver.stepper.advance()
    solver.stepper.check()
    outputs = solver.training.net.outputs().items()
    means = {name: np.mean(comm.world().allgather_object(values), axis=0) for name, values in outputs}
    weights = whole_weights(solver)
    solver.close()
    return weights | means
