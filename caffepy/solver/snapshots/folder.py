"""The names of a run's snapshots, and the folder they go to."""

import glob
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from caffepy import logs
from caffepy.errors import UserError
from caffepy.files import explain_write_errors, obstacle_to_writing, on_disk
from caffepy.schema import pb, where
from caffepy.weights.writing import companions_in

_LONGEST_FILE_NAME = 255  # bytes, on Linux


@dataclass(frozen=True)
class SnapshotFolder:
    prefix: str
    as_hdf5: bool = False

    @staticmethod
    def of(param: pb.SolverParameter) -> "SnapshotFolder":
        """As in Caffe, the solver's own file name stands in for a missing prefix, or completes a folder."""
        solver = os.path.splitext(on_disk(where(param)))[0] or "solver"
        prefix = param.snapshot_prefix or solver
        if "\0" in prefix:
            raise UserError(f"{where(param, 'snapshot_prefix')}: snapshot_prefix is not a possible path.")
        if param.snapshot_prefix and (prefix.endswith("/") or os.path.isdir(prefix)):
            prefix = os.path.join(prefix, os.path.basename(solver))
        return SnapshotFolder(prefix, param.snapshot_format == pb.SolverParameter.HDF5)

    @property
    def path(self) -> Path:
        return Path(os.path.dirname(self.prefix))

    def weights_name(self, iteration: int) -> str:
        return f"{self.prefix}_iter_{iteration}.caffemodel{'.h5' * self.as_hdf5}"

    def averages_name(self, iteration: int) -> str:
        return f"{self.prefix}_iter_{iteration}_ema.caffemodel{'.h5' * self.as_hdf5}"

    def state_name(self, iteration: int) -> str:
        return f"{self.prefix}_iter_{iteration}.solverstate{'.h5' * self.as_hdf5}"

    @property
    def draft(self) -> Path:
        """The hidden folder in which a snapshot is written."""
        return self.path / f".{os.path.basename(self.prefix)}.partial"

    @property
    def _longest_name(self) -> str:
        return f"{os.path.basename(self.state_name(2**31))}.{2**20}.diff.npy"

    def states(self) -> list[tuple[int, Path]]:
        """The iteration and solver state of each snapshot in either format, newest first."""
        pattern = re.compile(re.escape(os.path.basename(self.prefix)) + r"_iter_([0-9]+)\.solverstate(\.h5)?")
        matches = map(pattern.fullmatch, os.listdir(self.path) if self.path.is_dir() else [])
        return sorted(((int(match[1]), self.path / match[0]) for match in matches if match), reverse=True)

    def check(self) -> None:
        """What can be told without writing."""
        # An absolute path that is missing further up is another machine's, or a volume not mounted.
        if self.path.is_absolute() and not os.path.exists(self.path.parent):
            raise UserError(
                f"snapshot_prefix '{self.prefix}': the folder {self.path} does not exist; create it."
            )
        if obstacle := obstacle_to_writing(str(self.path), is_folder=True):
            raise UserError(
                f"snapshot_prefix '{self.prefix}': cannot be written: {obstacle}; write elsewhere."
            )
        if len(os.fsencode(self._longest_name)) > _LONGEST_FILE_NAME:
            raise UserError(f"snapshot_prefix '{self.prefix}': it makes a file's name too long; shorten it.")
        pattern = f"{glob.escape(self.prefix)}_iter_*"
        names = glob.glob(f"{pattern}.caffemodel*") + glob.glob(f"{pattern}.solverstate*")
        if taken := next(filter(os.path.isdir, names), None):
            raise UserError(
                f"snapshot_prefix '{self.prefix}': {taken} is a folder; move it, or write elsewhere."
            )

    def prepare(self, snapshot_bytes: int, count: int) -> None:
        """Makes sure that one snapshot can be written, and warns unless there is room for `count`."""
        self.check()
        with explain_write_errors(f"snapshot_prefix '{self.prefix}'"):
            self.path.mkdir(parents=True, exist_ok=True)
            self.discard_draft()
            self.draft.mkdir()
            (self.draft / self._longest_name).touch()
            self.discard_draft()
        free = shutil.disk_usage(self.path).free
        room = f"a snapshot takes {snapshot_bytes / 2**20:,.1f} MiB and {free / 2**20:,.1f} MiB are free"
        if free < snapshot_bytes:
            raise UserError(f"snapshot_prefix '{self.prefix}': {room}; free some space or write elsewhere.")
        if free < snapshot_bytes * count:
            logs.warning(f"{self.path} has no room for {count} more snapshots: {room}. Set snapshot_keep.")

    def discard_draft(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def prune(self, keep: int, newest: int) -> None:
        """Snapshots past `newest` are another run's, so they are neither counted nor removed."""
        states = [state for iteration, state in self.states() if iteration <= newest][keep:]
        companions = companions_in(self.path) if states else {}
        for state in states:
            before, _, after = state.name.rpartition(".solverstate")
            weights = state.with_name(f"{before}.caffemodel{after}")
            averages = state.with_name(f"{before}_ema.caffemodel{after}")
            # The state goes first: without it the rest no longer counts as a snapshot.
            for file in (state, weights, averages):
                for path in [file, *companions.get(file.name, ())]:
                    path.unlink(missing_ok=True)
