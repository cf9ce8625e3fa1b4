"""What a layer type written outside this package needs. See docs/extending.md."""

from caffepy.errors import UserError
from caffepy.kernels import add_header
from caffepy.layer_types import Backward, Layer, Parameter, register
from caffepy.program import Shape, Tensor, Trace

__all__ = [
    "Backward",
    "Layer",
    "Parameter",
    "Shape",
    "Tensor",
    "Trace",
    "UserError",
    "add_header",
    "register",
]
