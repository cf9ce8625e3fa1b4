"""Nets as graphs: built from a prototxt, rewritten by passes, traced into programs."""

from caffepy.graph.build import build_graph
from caffepy.graph.graph import Graph, Node, Value
from caffepy.graph.passes import optimize
from caffepy.graph.tracer import NetTracer, trace_fill

__all__ = ["Graph", "NetTracer", "Node", "Value", "build_graph", "optimize", "trace_fill"]
