"""Making sure that all ranks were given the same job. Paths may differ: nodes may hold their own copies."""

import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress

from google.protobuf import text_format

from caffepy import comm
from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.layer_types import Parameter
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.net.teacher import Teacher
from caffepy.runtime import Runtime
from caffepy.schema import pb, without_origins

_LOCAL_FIELDS = {
    *("net", "train_net", "test_net", "net_param", "train_net_param", "test_net_param", "weights"),
    *("snapshot_prefix", "metrics_file", "tensorboard_dir", "device_id"),
}
_PATH_FIELDS = ("source", "source_negative", "root_folder", "mean_file", "cache", "disk_mb", "net", "weights")
_SAMPLED_BYTES = 1 << 20
_BROADCAST_ELEMENTS = 1 << 20  # so that a large classifier needs no second copy


def require_same(facts: Mapping[str, object]) -> None:
    """Each fact is described by its key. Raises on all ranks if any has other facts than rank 0."""
    world = comm.world()
    if world.size == 1:
        return
    first = world.broadcast_object(facts)
    differing = next((key for key in (*first, *facts) if first.get(key) != facts.get(key)), None)
    for rank, key in enumerate(world.allgather_object(differing)):
        if key:
            raise UserError(
                f"{key} differs between rank 0 and rank {rank}. Give every node the same command line and "
                "up-to-date copies of the same files."
            )


def solver_facts(param: pb.SolverParameter) -> dict[str, object]:
    param = without_origins(param)
    for entry in param.verification:
        entry.pairs, entry.images = str(_sample(entry.pairs)), ""
    fields = param.ListFields()
    return {f"The solver's {f.name}": str(value) for f, value in fields if f.name not in _LOCAL_FIELDS}


def net_facts(graphs: Iterable[Graph]) -> dict[str, object]:
    facts: dict[str, object] = {}
    for number, graph in enumerate(graphs):
        facts |= _facts_of(graph, f"test net #{number - 1}" if number else "the train net")
    return facts


def _facts_of(graph: Graph, net: str) -> dict[str, object]:
    facts: dict[str, object] = {}
    spec = without_origins(graph.spec)
    for number, (fields, layer) in enumerate(zip(spec.layer, graph.layers, strict=True), 1):
        place = f"layer '{layer.name}' (number {number})"
        files = (*fields.teacher_param.weights, fields.teacher_classifier_param.weights)
        facts[f"In {net}, a weights file of {place}"] = list(map(_sample, files))
        for _, settings in fields.ListFields():
            for path in _PATH_FIELDS:
                if hasattr(settings, path):
                    settings.ClearField(path)
        facts[f"In {net}, {place}"] = text_format.MessageToString(fields)
        if isinstance(layer, StreamedLayer):
            facts[f"In {net}, the data of {place}"] = layer.fingerprint()
        for index, model in enumerate(layer.models if isinstance(layer, Teacher) else (), 1):
            facts |= _facts_of(model.graph, f"net {index} of {place} of {net}")
    del spec.layer[:]
    facts[f"A setting of {net}"] = text_format.MessageToString(spec)
    return facts


def weights_facts(files: Iterable[str]) -> dict[str, object]:
    return {f"Weights file number {number}": _sample(path) for number, path in enumerate(files, 1)}


def _sample(path: str) -> tuple[int, int] | None:
    """Two trainings differ all through their weights, so the size and a stretch of the middle tell enough."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(max(0, size - _SAMPLED_BYTES) // 2)
        return size, zlib.crc32(file.read(_SAMPLED_BYTES))
    return None


def take_from_first_rank(runtime: Runtime, parameters: Iterable[Parameter]) -> None:
    """Overwrites the parameters that are not sharded with rank 0's."""
    world = comm.world()
    if world.size == 1:
        return
    for parameter in parameters:
        if parameter.rows is None and not parameter.borrowed:
            flat = parameter.data.view(parameter.data.size)
            for start in range(0, flat.size, _BROADCAST_ELEMENTS):
                part = flat.narrow(0, start, min(_BROADCAST_ELEMENTS, flat.size - start))
                values = runtime.memory.read(part)
                world.broadcast(values)
                runtime.memory.write(part, values)
