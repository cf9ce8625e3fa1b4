"""Layers whose tops' shapes depend on data."""

from caffepy.errors import UserError
from caffepy.layer_types.base import Layer


class ShapesChanged(UserError):
    """Raised by a layer's host op when its tops need other shapes than it was traced for.

    The layer's `setup` is called again, and the net is traced anew and goes on from that layer."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(str(layer.error("its tops changed shape, which this command cannot follow")))
        self.layer = layer
