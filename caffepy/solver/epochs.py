"""Turns the solver's lengths in epochs into iterations."""

import math

from caffepy import logs
from caffepy.errors import UserError
from caffepy.graph import Graph
from caffepy.layer_types.data.images import SampleLayer
from caffepy.schema import pb, where
from caffepy.schema.fields import IN_EPOCHS

_MOST_ITERATIONS = 2**31 - 1


def given_epochs(param: pb.SolverParameter) -> dict[str, list[float]]:
    """By the field that counts the same in iterations."""
    given = {field: _values(param, twin) for field, twin in IN_EPOCHS.items()}
    return {field: epochs for field, epochs in given.items() if epochs}


def count_iterations(param: pb.SolverParameter, graph: Graph) -> None:
    """Fills in the twin of each field in epochs. An epoch is a pass over the first data layer's samples."""
    if not (given := given_epochs(param)):
        return
    job, source = graph.context.job, next(iter(graph.data_layers), None)
    if (
        source
        and job.dry
        and not (source.can_be_counted if isinstance(source, SampleLayer) else source.has_source)
    ):
        return  # The plan does not depend on them, and is not worth a download.
    for field, epochs in given.items():
        twin = IN_EPOCHS[field]
        place = where(param, twin) or "solver"
        if not (source and source.length):
            raise UserError(f"{place}: {twin} needs a data layer whose samples can be counted; give {field}")
        per_epoch = source.length / (source.batch_size * job.ranks * param.iter_size)
        if max(epochs) * per_epoch > _MOST_ITERATIONS:
            raise UserError(f"{place}: {twin} comes to more than {_MOST_ITERATIONS:,} iterations; lower it")
        # Rounded first, so that the error of a float adds no iteration.
        iterations = [math.ceil(round(count * per_epoch, 6)) for count in epochs]
        if _values(param, field) not in ([], iterations):
            raise UserError(f"{place}: {twin} stands in for {field}, and both are given; keep one")
        if field == "stepvalue":
            param.stepvalue[:] = iterations
        else:
            setattr(param, field, iterations[0])
        logs.info(f"{twin} gives {field}: {', '.join(map(str, iterations))}")


def _values(param: pb.SolverParameter, name: str) -> list[float]:
    value = {field.name: value for field, value in param.ListFields()}.get(name, [])
    return [value] if isinstance(value, int | float) else list(value)
