"""Saves a training run, and puts a saved one back."""

from dataclasses import replace

import numpy as np

from caffepy import logs
from caffepy.comm import World
from caffepy.errors import UserError
from caffepy.files import StrPath
from caffepy.layer_types import Parameter
from caffepy.net.loading import listed, load_rows, match_layers, unmatched_layers
from caffepy.net.saving import is_sharded, parameters_by_layer, payload, stand_in, weight_payloads
from caffepy.program import Tensor
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.solver.snapshots import layer_state
from caffepy.solver.snapshots.first_shards import with_whole_history
from caffepy.solver.snapshots.folder import SnapshotFolder
from caffepy.solver.snapshots.reader import FORMAT_VERSION, Snapshot, newest_snapshot, open_snapshot
from caffepy.solver.snapshots.writer import SnapshotWriter
from caffepy.solver.training import Training
from caffepy.weights import Payload, read_weights
from caffepy.weights.payload import flattened
from caffepy.weights.stored import Array

_Layers = dict[str, list[Payload]]

# Solver types whose history means the same as another's.
_SAME_HISTORY = {"Nesterov": "SGD", "AdamW": "Adam"}


def find_snapshot(param: pb.SolverParameter, name: StrPath, world: World) -> Snapshot | None:
    """The checked snapshot that `--snapshot` names. For "auto", the newest whole one if there is any."""
    if name != "auto":
        return open_snapshot(name, world)
    folder = SnapshotFolder.of(param)
    snapshot = newest_snapshot(folder, world)
    if snapshot is None:
        logs.info(f"No whole snapshot has the prefix {folder.prefix}; starting afresh.")
    return snapshot


class Snapshots:
    """Every rank calls each method but `poll` and `finish`, in the same order."""

    def __init__(self, training: Training, runtime: Runtime, world: World) -> None:
        self._training, self._runtime, self._world = training, runtime, world
        self._param, self._graph = training.param, training.graph
        writer = self._writer = SnapshotWriter(
            SnapshotFolder.of(self._param), self._param.snapshot_keep, world
        )
        best_folder = replace(writer.folder, prefix=f"{writer.folder.prefix}_best")
        self._best_writer = SnapshotWriter(best_folder, 1, world)
        self.poll, self.finish, self.wait = writer.poll, writer.finish, writer.wait

    def prepare(self, iteration: int, count: int) -> None:
        """Finds out before the first step whether `count` snapshots can be written."""
        folder = self._writer.folder
        weights, history, averages = self._payloads()
        layers = [*weights.values(), *averages.values()]
        payloads = flattened([*(blob for layer in layers for blob in layer), *history])
        self._writer.prepare(sum(blob.nbytes for blob in payloads), count, is_sharded(self._graph))
        if self._world.rank == 0 and (later := [path for done, path in folder.states() if done > iteration]):
            logs.warning(
                f"{later[0]} is from further on than this run, which may overwrite it. "
                "To carry on from the newest snapshot, pass --snapshot auto."
            )

    def save(self, state: pb.SolverState, *, prunes: bool = True, is_best: bool = False) -> None:
        """`state` has the iteration, the rate's progress and the losses, and gets the rest here.

        Training may go on at once; the files appear when they are on disk. `wait` waits for that.
        The best one replaces the earlier best, and is on disk before any other snapshot can tell of it."""
        self._runtime.check_errors()
        run = pb.RunState(
            format_version=FORMAT_VERSION, seed=self._runtime.job.seed, solver_type=self._param.type
        )
        run.exact_sample_rates = not self._runtime.job.rounds_sample_rates
        if self._param.snapshot_best:
            run.best.CopyFrom(self._training.best.record)
        state.run.MergeFrom(run)
        layer_state.capture(self._training, self._runtime, state.run)
        self._training.averages.catch_up(self._runtime)
        writer = self._best_writer if is_best else self._writer
        writer.write(state, self._graph.spec, *self._payloads(), prunes=prunes)
        if is_best:
            writer.wait()

    def restore(self, snapshot: Snapshot) -> None:
        """Sets weights, history, seed and layer state. The caller sets the iteration and the losses."""
        logs.info(f"Resuming from {snapshot.path}")
        snapshot = with_whole_history(snapshot, [parameter for parameter, _ in self._history()])
        self._check_history(snapshot)
        matches = match_layers(self._graph.layers, snapshot.weights, snapshot.weights_path or "")
        if snapshot.weights_path and (missing := unmatched_layers(self._graph.layers, matches)):
            names = listed([layer.name for layer in missing], 5)
            raise UserError(
                f"{snapshot.weights_path}: has no weights for {names}; "
                "resume with the net that was saved, or start a new run with --weights."
            )
        for match in matches:
            match.load(self._runtime)
        for (parameter, tensor), blob in zip(self._history(), snapshot.history, strict=True):
            if tensor:
                load_rows(self._runtime, blob, parameter, tensor)

        self._restore_averages(snapshot)
        self._training.best.restore(snapshot.state.run.best)
        if self._runtime.job.rounds_sample_rates != rounds_sample_rates(snapshot):
            self._runtime.job.rounds_sample_rates = rounds_sample_rates(snapshot)
            self._training.step.forget_programs()
        if not snapshot.state.HasField("run"):
            logs.info("This snapshot is Caffe's and holds no data position, so the data starts again.")
            return
        self._runtime.job.seed = resumed_seed(self._param, snapshot)
        if self._runtime.job.seed != snapshot.state.run.seed:
            logs.warning(
                f"random_seed differs from the snapshot's, {snapshot.state.run.seed}; the run will too."
            )
        layer_state.restore(self._training, self._runtime, snapshot.state.run)

    def _restore_averages(self, snapshot: Snapshot) -> None:
        averages, path = self._training.averages, snapshot.averages_path
        averages.has_moved = bool(averages.tensors and path)
        if not averages.tensors:
            return
        if path is None:
            logs.warning("The snapshot holds no averaged weights, so they start from its weights.")
            return
        for match in match_layers(self._graph.layers, read_weights(path), path):
            for blob in match.blobs:
                parameter = match.layer.parameters[blob.position]
                if average := stand_in(parameter, averages.tensors):
                    load_rows(self._runtime, blob, parameter, average)

    def _history(self) -> list[tuple[Parameter, Tensor | None]]:
        """In Caffe's order, where frozen parameters have a place too."""
        updater = self._training.step.updater
        return [
            (parameter, updater.history[parameter][slot] if parameter in updater.history else None)
            for slot in range(updater.history_blobs)
            for parameter in self._graph.parameters
        ]

    def _payloads(self) -> tuple[_Layers, list[Payload], _Layers]:
        """The weights, the history, and the averaged weights if there are any."""
        writer = self._world.rank == 0
        diffs = self._training.step.layout.gradients if self._param.snapshot_diff else None
        layers = weight_payloads(self._graph, self._runtime, writer=writer, diffs=diffs)
        weights = {
            name: [_finite(blob, f"layer '{name}'") for blob in layer] for name, layer in layers.items()
        }
        history = [
            _finite(payload(self._runtime, parameter, tensor, writer), f"the history of {parameter.name}")
            for parameter, tensor in self._history()
        ]
        return weights, history, self._averaged_payloads(writer) if self._param.ema_decay else {}

    def _averaged_payloads(self, writer: bool) -> _Layers:
        def averaged(parameter: Parameter) -> Payload:
            tensor = stand_in(parameter, self._training.averages.tensors) or parameter.data
            blob = payload(self._runtime, parameter, tensor, writer)
            return _finite(blob, f"the average of {parameter.name}")

        return {name: list(map(averaged, own)) for name, own in parameters_by_layer(self._graph).items()}

    def _check_history(self, snapshot: Snapshot) -> None:
        saved_type, own_type = snapshot.state.run.solver_type, self._param.type
        expected = self._history()
        if saved_type and _SAME_HISTORY.get(saved_type, saved_type) != _SAME_HISTORY.get(own_type, own_type):
            problem = f"was saved by the {saved_type} solver, but this one is {own_type}"
        elif len(snapshot.history) != len(expected):
            problem = f"has {len(snapshot.history)} history blobs, but {own_type} needs {len(expected)} here"
        else:
            for (parameter, _), blob in zip(expected, snapshot.history, strict=True):
                if not blob.fits(parameter.shape):
                    problem = (
                        f"has shape {blob.shape} for {parameter.name}, but the net has {parameter.shape}"
                    )
                    break
            else:
                return
        raise UserError(
            f"{snapshot.path}: {problem}; resume with the net and type that were saved, "
            "or start a new run with --weights."
        )


def rounds_sample_rates(snapshot: Snapshot | None) -> bool:
    """Version 0.1.0 rounded them to 1/n, and a run that began under it goes on so."""
    return bool(snapshot and snapshot.state.HasField("run") and not snapshot.state.run.exact_sample_rates)


def resumed_seed(param: pb.SolverParameter, snapshot: Snapshot | None) -> int:
    """The solver's `random_seed`, or else the snapshot's. Negative if neither has one."""
    if param.random_seed < 0 and snapshot and snapshot.state.HasField("run"):
        return snapshot.state.run.seed
    return param.random_seed


def _finite(blob: Payload, name: str) -> Payload:
    """Kernels check gradients, but the very last update may still have overflowed."""

    def fetch(rows: range) -> Array:
        values = blob.fetch(rows)
        if not np.isfinite(values).all():
            raise UserError(
                f"{name} holds NaN or infinite values, so no snapshot is saved; try a lower base_lr."
            )
        return values

    return replace(blob, fetch=fetch)
