"""Puts the blobs of caffemodels into a net's parameters, matching layers by name."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from caffepy import logs
from caffepy.errors import UserError, suggest
from caffepy.files import StrPath
from caffepy.graph.graph import Graph
from caffepy.layer_types import Layer, Parameter
from caffepy.program import Shape, Tensor
from caffepy.runtime import Runtime
from caffepy.weights import StoredBlob, read_weights
from caffepy.weights.stored import all_rows, row_chunks

_NAMES_SHOWN = 100


@dataclass(frozen=True)
class WeightsReport:
    """Names of layers."""

    loaded: list[str]
    unused: list[str]  # in a file, but not in the net
    fresh: list[str]  # in the net, but in no file or skipped


@dataclass(frozen=True)
class Match:
    layer: Layer
    blobs: Sequence[StoredBlob]

    def load(self, runtime: Runtime) -> None:
        for blob in self.blobs:
            parameter = self.layer.parameters[blob.position]
            if not load_rows(runtime, blob, parameter, parameter.data):
                logs.warning(
                    f"Blob {blob.position} of layer '{self.layer.name}' holds NaN or infinite values."
                )


def load_weights(
    graph: Graph,
    runtime: Runtime,
    paths: Sequence[StrPath],
    *,
    skip: Collection[str] = (),
    grow: Collection[str] = (),
    test_graphs: Sequence[Graph] = (),
) -> WeightsReport:
    """Loads caffemodels, of which later ones win, and logs the outcome. Layers in `skip` keep their fill,
    and those in `grow` keep it in the rows that a file lacks.

    Every shape is checked before the first value changes. Each rank reads only its own rows."""
    layers = [layer for layer in graph.layers if layer.parameters]
    for test_graph in test_graphs:
        layers += [layer for layer in test_graph.layers if not all(p.borrowed for p in layer.parameters)]
    names = list(dict.fromkeys(layer.name for layer in layers))
    for name in skip:
        if name not in names:
            raise UserError(f"skip_weights: no layer with weights is named '{name}'.{suggest(name, names)}")

    matches: list[Match] = []
    unused: list[str] = []
    for path in paths:
        stored = read_weights(path)
        found = match_layers([layer for layer in layers if layer.name not in skip], stored, path, grow)
        if layers and not found:
            raise UserError(
                f"{path}: none of its layers ({listed(stored, 5)}) matches one of the net's "
                f"({listed([name for name in names if name not in skip], 5)}); check that it is for this net."
            )
        matches += found
        unused += [name for name in stored if name not in names and name not in unused]
    for match in matches:
        match.load(runtime)
        if match.layer.name in grow:
            _log_growth(match)

    fresh = [layer.name for layer in unmatched_layers(layers, matches)]
    report = WeightsReport([name for name in names if name not in fresh], unused, fresh)
    _log_report(report, paths, skip)
    return report


def load_trained(graph: Graph, runtime: Runtime, paths: Sequence[StrPath]) -> None:
    """For inference. A net whose only weights are a Teacher's needs no file."""
    if require_weights(graph, paths):
        load_weights(graph, runtime, paths)


def require_weights(graph: Graph, paths: Sequence[StrPath]) -> list[Match]:
    """Unlike fine-tuning, inference has no use for a layer that the files leave out."""
    layers = [layer for layer in graph.layers if layer.parameters]
    matches = [match for path in paths for match in match_layers(layers, read_weights(path), path)]
    if missing := [layer.name for layer in unmatched_layers(layers, matches)]:
        if not paths:
            raise UserError(f"layer '{missing[0]}' has weights; name a trained caffemodel with --weights")
        files = ", ".join(map(str, paths))
        raise UserError(f"{files}: no weights for {listed(missing, 5)}; check that it is for this net")
    return matches


def match_layers(
    layers: Iterable[Layer], stored: Mapping[str, list[StoredBlob]], path: StrPath, grow: Collection[str] = ()
) -> list[Match]:
    matches: dict[tuple[int, str], Match] = {}
    seen: set[Parameter] = set()
    for layer in layers:
        key = (id(layer.context), layer.name)  # As in Caffe, a repeated name goes to the net's first.
        if layer.name in stored and key not in matches:
            matches[key] = Match(layer, _adapted(layer, stored[layer.name], path))
            _check(matches[key], seen, path, may_grow=layer.name in grow)
        seen.update(parameter.owner for parameter in layer.parameters)
    return list(matches.values())


def unmatched_layers(layers: Iterable[Layer], matches: Sequence[Match]) -> list[Layer]:
    """Those with a parameter that no match reaches, not even through a layer that shares it."""
    reached = {match.layer.parameters[blob.position].owner for match in matches for blob in match.blobs}
    return [
        layer for layer in layers if any(parameter.owner not in reached for parameter in layer.parameters)
    ]


def load_rows(runtime: Runtime, blob: StoredBlob, parameter: Parameter, tensor: Tensor) -> bool:
    """Sets this rank's rows of a parameter, or of its history. Tells whether they were all finite."""
    own, finite = all_rows(parameter.shape) if parameter.rows is None else parameter.rows, True
    stored = fewer_rows(blob, parameter.shape) or own.stop
    for rows in row_chunks(range(own.start, min(own.stop, stored)), parameter.shape):
        values = blob.read(rows, parameter.shape)
        part = tensor.narrow(0, rows.start - own.start, len(rows)) if parameter.shape else tensor
        runtime.memory.write(part, values)
        finite &= bool(np.isfinite(values).all())
    return finite


def listed(names: Collection[str], most: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, list(names)[:most])) + more if names else "none"


def _adapted(layer: Layer, stored: Sequence[StoredBlob], path: StrPath) -> Sequence[StoredBlob]:
    """The blobs as the layer wants them. A list of its own making goes to its parameters in order."""
    blobs = layer.adapt_blobs(stored, str(path))
    return stored if blobs is stored else [replace(blob, position=i) for i, blob in enumerate(blobs)]


def _check(match: Match, earlier: Collection[Parameter], path: StrPath, *, may_grow: bool) -> None:
    layer, parameters = match.layer, match.layer.parameters
    given = {blob.position: blob for blob in match.blobs}
    # HDF5 files hold a shared blob at its first user only.
    needed = {position for position, parameter in enumerate(parameters) if parameter.owner not in earlier}
    growing = ""
    if needed <= given.keys() <= set(range(len(parameters))):
        pairs = [(blob, parameters[position].shape) for position, blob in given.items()]
        if all(_fits(*pair) for pair in pairs):
            return
        if all(_fits(*pair) or fewer_rows(*pair) for pair in pairs):
            if may_grow:
                return
            growing = f' To keep the stored rows and add new ones, put grow_weights: "{layer.name}" there.'
    raise layer.error(
        f"its blobs have shapes {[parameter.shape for parameter in parameters]}, but those in {path} have "
        f"{[blob.shape for blob in match.blobs]}; make them agree or, to train the layer afresh, rename it "
        f'or put skip_weights: "{layer.name}" in the solver.{growing}'
    )


def _fits(blob: StoredBlob, shape: Shape) -> bool:
    """Forks disagree on whether one value per channel has shape (C), (1, C) or (1, C, 1, 1)."""
    stored, wanted = ([size for size in sizes if size != 1] for sizes in (blob.shape, shape))
    return blob.fits(shape) or (stored == wanted and len(wanted) <= 1 and len(blob.shape) != len(shape))


def fewer_rows(blob: StoredBlob, shape: Shape) -> int:
    """The blob's rows, if they are the first of a larger blob of this shape, and otherwise 0."""
    rows = prod(blob.shape) // max(1, prod(shape[1:]))
    return rows if shape and rows < shape[0] and _fits(blob, (rows, *shape[1:])) else 0


def _log_growth(match: Match) -> None:
    for blob in match.blobs[:1]:
        shape = match.layer.parameters[blob.position].shape
        if rows := fewer_rows(blob, shape):
            logs.info(f"Layer '{match.layer.name}' grows from {rows:,} stored rows to {shape[0]:,}")


def _log_report(report: WeightsReport, paths: Sequence[StrPath], skip: Collection[str]) -> None:
    logs.info(f"Loaded from {', '.join(map(str, paths))}: {listed(report.loaded)}")
    if report.unused:
        logs.info(f"Unused, since the net has no such layers: {listed(report.unused)}")
    if report.fresh:
        missing = [name for name in report.fresh if name not in skip]
        hint = suggest(missing[0], report.unused) if missing else ""
        (logs.warning if missing else logs.info)(f"Left freshly initialised: {listed(report.fresh)}.{hint}")
