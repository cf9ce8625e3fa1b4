"""Blobs as pycaffe shows them."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from caffepy.api.mirror import Mirror
from caffepy.api.parameters import ParameterMirrors
from caffepy.errors import UserError
from caffepy.layer_types.python import BlobShapes
from caffepy.program import Shape, Tensor


class Refused(UserError, RuntimeError):
    """Where Caffe raises, it is a RuntimeError."""


class Uncopied:
    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise Refused(
            "nets, solvers and blobs cannot be copied or pickled; copy a blob's `data`, or save the net"
        )


class Blob(Uncopied, BlobShapes):
    """It holds no memory. Its mirrors are made when they are asked for."""

    def __init__(
        self, data: Callable[[], Mirror], diff: Callable[[], Mirror], shape: Callable[[], Shape]
    ) -> None:
        self._data, self._diff, self._shape = data, diff, shape

    # The setters make `blob.data -= step` work.
    data = property(lambda self: self._data().hand_out(), lambda self, values: np.copyto(self.data, values))
    diff = property(lambda self: self._diff().hand_out(), lambda self, values: np.copyto(self.diff, values))

    @property
    def shape(self) -> Shape:
        return self._shape()

    def reshape(self, *dims: int) -> None:
        """The layers that read the blob follow when a pass reaches them."""
        if min(shape := tuple(map(int, dims)), default=0) < 0:
            raise ValueError(f"a blob cannot have the shape {shape}")
        if shape != self.shape:
            self._data().reshape(shape)


class ParameterBlob(Blob):
    def __init__(self, mirrors: ParameterMirrors, data: Tensor, diff: Tensor) -> None:
        super().__init__(lambda: mirrors.open(data), lambda: mirrors.open(diff), lambda: data.shape)
        self._mirrors, self._tensor = mirrors, data

    def share(self, lender: "ParameterBlob") -> None:
        """From now on, its data is the lender's."""
        self._mirrors.borrow([(self._tensor, lender._tensor)], lender._mirrors)

    def reshape(self, *dims: int) -> None:
        if tuple(dims) != self.shape:
            raise ValueError(f"a parameter keeps its shape, {self.shape}; change the layer in the prototxt")
