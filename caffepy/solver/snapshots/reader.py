"""Finds a snapshot and checks that it is whole, before anything is taken from it."""

from pathlib import Path
from typing import NamedTuple

from caffepy import logs
from caffepy.comm import World
from caffepy.comm.together import on_every_rank, on_first_rank
from caffepy.errors import UserError
from caffepy.files import StrPath, on_disk
from caffepy.schema import pb
from caffepy.solver.snapshots.folder import SnapshotFolder
from caffepy.weights import DamagedFile, StoredBlob, read_state, read_weights
from caffepy.weights.seal import Seal, read_seal

FORMAT_VERSION = 2


class Snapshot(NamedTuple):
    path: Path
    state: pb.SolverState  # without the history
    history: list[StoredBlob]
    weights_path: Path | None  # Caffe allows a state that names no weights
    weights: dict[str, list[StoredBlob]]
    averages_path: Path | None = None


def newest_snapshot(folder: SnapshotFolder, world: World) -> Snapshot | None:
    for _, path in on_first_rank(world, folder.states):
        try:
            return open_snapshot(path, world)
        except DamagedFile as damage:
            logs.warning(f"Skipping a damaged snapshot. {damage}")
    return None


def open_snapshot(name: StrPath, world: World) -> Snapshot:
    path = Path(name)
    if path.name.endswith((".caffemodel", ".caffemodel.h5")):
        raise UserError(
            f"{path}: these are weights; resume from the .solverstate, or pass them to --weights."
        )
    seal = on_first_rank(world, lambda: _whole_seal(path))
    # What only another rank misses is not damage: falling back would throw good work away.
    on_every_rank(world, lambda: _require_visible(path, seal, world.rank))
    if seal:
        on_every_rank(world, lambda: seal.check_content(path, world.rank, world.size))

    snapshots: list[Snapshot] = []
    on_every_rank(world, lambda: snapshots.append(_read(path, sealed=seal is not None)))
    return snapshots[0]


def _whole_seal(path: Path) -> Seal | None:
    seal = read_seal(path)
    if seal:
        seal.check_sizes(path)
    return seal


def _require_visible(path: Path, seal: Seal | None, rank: int) -> None:
    for part in [path, *(path.resolve().with_name(name) for name in (seal.sizes if seal else ()) if name)]:
        if not part.exists():
            raise UserError(
                f"{part}: rank {rank} cannot see this file; put the snapshot where all nodes can."
            )


def _read(path: Path, sealed: bool) -> Snapshot:
    state, history = read_state(path)
    if state.run.format_version > FORMAT_VERSION:
        raise UserError(
            f"{path}: has format version {state.run.format_version}, and this caffepy reads up to "
            f"{FORMAT_VERSION}; upgrade caffepy."
        )
    if state.HasField("run") and not sealed:
        raise DamagedFile(f"{path}: its end is missing or damaged; use another snapshot.")
    if not state.learned_net:
        return Snapshot(path, state, history, None, {})

    weights = _caffemodel(path, state.learned_net)
    averages = _caffemodel(path, state.run.averaged_net) if state.run.averaged_net else None
    return Snapshot(path, state, history, weights, read_weights(weights), averages)


def _caffemodel(path: Path, name: str) -> Path:
    # Beside the state first: if the folder was moved or copied, the stored path is stale or another run's.
    stored = Path(on_disk(name))
    weights = next(
        (place for place in (path.resolve().parent / stored.name, stored) if place.is_file()), None
    )
    if weights is None:
        raise DamagedFile(f"{path}: its weights, {stored}, are missing; put them beside it.")
    return weights
