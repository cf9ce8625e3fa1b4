"""Finds what would fail later in a run, with no device and without writing a file."""

import os
from contextlib import suppress

from caffepy import logs
from caffepy.errors import UserError
from caffepy.files import MissingFile, obstacle_to_writing
from caffepy.layer_types.data.images import SampleLayer
from caffepy.net.saving import parameters_by_layer
from caffepy.schema import pb
from caffepy.solver.advice import check_fields
from caffepy.solver.rates import RateSchedule
from caffepy.solver.snapshots.folder import SnapshotFolder
from caffepy.solver.testing import plan_whole_test
from caffepy.solver.training import Training
from caffepy.weights.hdf5 import check_layer_name


def check_solver(param: pb.SolverParameter) -> None:
    """What its text alone can tell."""
    check_fields(param)
    RateSchedule(param)
    SnapshotFolder.of(param)


def check_snapshot_names(training: Training) -> None:
    for name in parameters_by_layer(training.graph):
        if training.param.snapshot_format == pb.SolverParameter.HDF5:
            check_layer_name(name)


def check_snapshots(training: Training) -> None:
    check_snapshot_names(training)
    SnapshotFolder.of(training.param).check()


def check_side_outputs(param: pb.SolverParameter) -> None:
    """A wrong path is the user's mistake. A full disk is not, and is only warned of."""
    for field, is_folder in (("metrics_file", False), ("tensorboard_dir", True)):
        if (path := getattr(param, field)) and (obstacle := obstacle_to_writing(path, is_folder=is_folder)):
            raise UserError(f"{field}: cannot write {path!r}: {obstacle}; choose another path.")
    if os.path.isfile(param.metrics_file):
        with suppress(OSError), open(param.metrics_file, "rb") as file:
            if file.read(1) not in (b"", b"{"):
                raise UserError(
                    f"metrics_file: {param.metrics_file} holds something else; choose another path."
                )


def check_outputs(training: Training, *, has_files: bool = True) -> None:
    param = training.param
    if param.snapshot_after_train or param.snapshot_best or 0 < param.snapshot <= param.max_iter:
        (check_snapshots if has_files else check_snapshot_names)(training)
    if has_files:
        check_side_outputs(param)


def check_planned_run(training: Training, *, has_files: bool) -> None:
    """What `train` finds out as it starts. Without `has_files`, the plan is for another machine."""
    param = training.param
    check_outputs(training, has_files=has_files)
    for layer in training.graph.data_layers:
        if isinstance(layer, SampleLayer):
            layer.check_disk_cap()
    if not has_files:
        return
    for net, batches in zip(training.tests, param.test_iter, strict=True):
        if batches == 0:
            plan_whole_test(net.graph)
    try:
        training.verifications.read_sets()
    except MissingFile as error:  # The plan then leaves them out.
        logs.warning(f"Training would stop at its verification: {error}")
