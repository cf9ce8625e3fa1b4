"""Writes the files of a snapshot from all ranks, and makes them visible once they are whole and on disk."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from caffepy import logs
from caffepy.comm import World
from caffepy.comm.together import on_every_rank, on_first_rank
from caffepy.errors import UserError
from caffepy.files import explain_write_errors, sync
from caffepy.schema import pb
from caffepy.solver.snapshots.folder import SnapshotFolder
from caffepy.text import decoded
from caffepy.weights import Payload, encoding, hdf5
from caffepy.weights.payload import Extent, Gap, fill_gaps
from caffepy.weights.seal import append_seal
from caffepy.weights.writing import publish_with_companions


class SnapshotWriter:
    def __init__(self, folder: SnapshotFolder, keep: int, world: World) -> None:
        self.folder = folder
        self.keep = keep
        self.world = world
        self._background = ThreadPoolExecutor(1, "snapshot")
        self._publishing: Future[None] | None = None

    def prepare(self, snapshot_bytes: int, count: int, sharded: bool) -> None:
        """Checks the destination. `count` snapshots are to come; if `sharded`, every rank writes."""
        self.wait()
        count = min(count, self.keep + 1) if self.keep else count
        on_first_rank(self.world, lambda: self.folder.prepare(snapshot_bytes, count))
        if sharded:
            try:
                on_first_rank(self.world, self.folder.draft.mkdir)
                on_every_rank(self.world, self._require_draft)
            finally:
                self._discard_draft()

    def write(
        self,
        state: pb.SolverState,
        net: pb.NetParameter,
        weights: Mapping[str, Sequence[Payload]],
        history: Sequence[Payload],
        averages: Mapping[str, Sequence[Payload]] | None = None,
        *,
        prunes: bool = True,
    ) -> None:
        """Returns once the values are with the operating system. The rest happens in the background."""
        self.wait()
        folder, layout = self.folder, hdf5 if self.folder.as_hdf5 else encoding
        state.learned_net = decoded(folder.weights_name(state.iter))  # A file's name need not be text.
        weights_path, state_path = Path(folder.weights_name(state.iter)), Path(folder.state_name(state.iter))
        models = {weights_path: weights}
        if averages:
            state.run.averaged_net = decoded(folder.averages_name(state.iter))
            models[Path(folder.averages_name(state.iter))] = averages
        kind = "HDF5" if folder.as_hdf5 else "binary proto"
        logs.info(f"Snapshotting to {kind} file {state.learned_net}")
        if averages:
            logs.info(f"Saving the averaged weights to {state.run.averaged_net}")
        logs.info(f"Snapshotting solver state to {kind} file {folder.state_name(state.iter)}")

        def lay_out() -> list[Gap]:
            with explain_write_errors(weights_path):
                folder.discard_draft()
                folder.draft.mkdir(parents=True)
                gaps: list[Gap] = []
                for path, layers in models.items():
                    gaps += layout.lay_out_caffemodel(folder.draft / path.name, net, layers)
                return [*gaps, *layout.lay_out_state(folder.draft / state_path.name, state, history)]

        def fill() -> list[Extent]:
            payloads = [blob for layers in models.values() for layer in layers.values() for blob in layer]
            with explain_write_errors(weights_path):
                extents = fill_gaps(folder.draft, gaps, [*payloads, *history])
                if self.world.node:  # The first rank's sync reaches only its own node's cache.
                    for name in {extent.file for extent in extents}:
                        sync(folder.draft / name)
            return extents

        try:
            gaps = on_first_rank(self.world, lay_out)
            extents = [extent for own in on_every_rank(self.world, fill) for extent in own]
        except BaseException:
            self._discard_draft()
            raise
        if self.world.rank == 0:
            self._publishing = self._background.submit(
                self._publish, state.iter, list(models), state_path, extents, self.keep * prunes
            )

    def poll(self) -> None:
        """Raises the failure of the background work, if it has failed by now. Never waits."""
        if self._publishing and self._publishing.done():
            self.finish()

    def finish(self) -> None:
        """Waits for this rank's background work, without a word to the others."""
        publishing, self._publishing = self._publishing, None
        if publishing:
            publishing.result()

    def wait(self) -> None:
        """Returns on every rank once the last snapshot is visible."""
        on_first_rank(self.world, self.finish)

    def _publish(
        self, iteration: int, models: list[Path], state: Path, extents: list[Extent], keep: int
    ) -> None:
        draft = self.folder.draft
        try:
            with explain_write_errors(models[0]):
                append_seal(draft / state.name, extents)
                for path in draft.iterdir():
                    sync(path)
                for model in models:
                    publish_with_companions(draft, model)
                publish_with_companions(draft, state)  # Last, since this is the file that a resume looks for.
                if keep:
                    self.folder.prune(keep, iteration)
        finally:
            self.folder.discard_draft()

    def _require_draft(self) -> None:
        if not self.folder.path.is_dir() or self.folder.draft.name not in os.listdir(self.folder.path):
            raise UserError(
                f"snapshot_prefix '{self.folder.prefix}': rank {self.world.rank} cannot see rank 0's folder, "
                "but must write its own classes there; choose a file system that all nodes share."
            )

    def _discard_draft(self) -> None:
        if self.world.rank == 0:
            self.folder.discard_draft()
