"""Layers. Each is a small class that declares shapes and parameters, then records ops."""

from caffepy.layer_types.base import Backward, DataLayer, Layer, NetContext
from caffepy.layer_types.parameters import Parameter, ParameterTable
from caffepy.layer_types.registry import layer_class, layer_classes, register

__all__ = [
    "Backward",
    "DataLayer",
    "Layer",
    "NetContext",
    "Parameter",
    "ParameterTable",
    "layer_class",
    "layer_classes",
    "register",
]
