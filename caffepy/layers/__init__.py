"""Layers. Each is a small class that declares shapes and parameters, then records ops."""

from caffepy.layers.base import Backward, DataLayer, Layer, NetContext
from caffepy.layers.parameters import Parameter, ParameterTable
from caffepy.layers.registry import layer_types, make_layer, register

__all__ = [
    "Backward",
    "DataLayer",
    "Layer",
    "NetContext",
    "Parameter",
    "ParameterTable",
    "layer_types",
    "make_layer",
    "register",
]
