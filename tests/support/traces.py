"""A graph's forward pass as it is traced, with no Net and so no passes over the graph."""

from typing import NamedTuple

from caffepy.graph import NetTracer


class Traced(NamedTuple):
    program: object
    blobs: dict  # the tensors of the graph's kept values


def trace_forward(graph):
    tracer = NetTracer(graph)
    tracer.forward()
    blobs = {value.name: tracer.values[value] for value in graph.kept}
    for tensor in blobs.values():
        tracer.trace.keep(tensor)
    return Traced(tracer.program(), blobs)
