"""Nets as graphs: built from a prototxt, rewritten by passes, traced into programs."""

from caffepy.graph.build import build_graph
from caffepy.graph.graph import Graph, Node, Value
from caffepy.graph.passes import optimize
from caffepy.graph.tracer import NetTracer, TracedPass, trace_fill, trace_forward

__all__ = [
    "Graph",
    "NetTracer",
    "Node",
    "TracedPass",
    "Value",
    "build_graph",
    "optimize",
    "trace_fill",
    "trace_forward",
]
