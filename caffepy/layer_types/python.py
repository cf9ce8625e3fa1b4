"""Layers written in Python against pycaffe's `caffe.Layer`."""

import importlib
import os
import sys
from collections.abc import Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from caffepy.aliasing import alias_caffe
from caffepy.layer_types.base import MANY, Backward, Layer
from caffepy.layer_types.dynamic import ShapesChanged
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace


class BlobShapes:
    """The ways in which pycaffe tells a blob's shape."""

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def count(self) -> int:
        return prod(self.shape)

    num = property(lambda self: self._legacy(0))
    channels = property(lambda self: self._legacy(1))
    height = property(lambda self: self._legacy(2))
    width = property(lambda self: self._legacy(3))

    def _legacy(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise ValueError(f"a blob of shape {self.shape} has no num, channels, height and width")
        return (*self.shape, 1, 1, 1, 1)[axis]


def _reshaped(array: np.ndarray, shape: Shape) -> np.ndarray:
    """As a Caffe blob is reshaped: the first values stay, unless it grows."""
    count = prod(shape)
    return array.reshape(-1)[:count].reshape(shape) if count <= array.size else np.zeros(shape, np.float32)


class HostBlob(BlobShapes):
    """A blob as a Python layer sees it."""

    def __init__(self, shape: Shape = ()) -> None:
        self._data, self._diff = np.zeros(shape, np.float32), np.zeros(shape, np.float32)

    data = property(lambda self: self._data, lambda self, values: np.copyto(self._data, values))
    diff = property(lambda self: self._diff, lambda self, values: np.copyto(self._diff, values))

    @property
    def shape(self) -> Shape:
        return self._data.shape

    def reshape(self, *dims: int) -> None:
        if (shape := tuple(map(int, dims))) != self.shape:
            self._data, self._diff = _reshaped(self._data, shape), _reshaped(self._diff, shape)


class HostBlobs(list[HostBlob]):
    def add_blob(self, *dims: int) -> None:
        self.append(HostBlob(dims))


class UserLayer:
    """The base of a Python layer. `param_str` and `phase` are set before `setup`, in which
    `self.blobs.add_blob(*dims)` makes a parameter."""

    type = "Python"
    param_str: str
    phase: int
    blobs: HostBlobs

    def setup(self, bottom: Sequence[HostBlob], top: Sequence[HostBlob]) -> None:
        pass

    def reshape(self, bottom: Sequence[HostBlob], top: Sequence[HostBlob]) -> None:
        pass

    def forward(self, bottom: Sequence[HostBlob], top: Sequence[HostBlob]) -> None:
        raise NotImplementedError

    def backward(
        self, top: Sequence[HostBlob], propagate_down: Sequence[bool], bottom: Sequence[HostBlob]
    ) -> None:
        raise NotImplementedError


@register("Python")
class Python(Layer):
    """Runs the class `layer` of `module` on the host."""

    bottom_count = top_count = range(MANY)
    keeps_types = runs_user_code = True

    instance: Any = None
    _bottom_shapes: list[Shape] | None = None  # those that the instance saw last
    # The inputs of a call whose tops changed shape. When the pass reruns with them, the tops are ready.
    _interrupted: Sequence[np.ndarray] | None = None

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        if self.instance is None:
            self._create(bottoms)
        if bottoms != self._bottom_shapes:  # Otherwise the tops keep the shapes that `forward` gave them.
            self._bottom_shapes = bottoms
            for blob, shape in zip(self.bottom, bottoms, strict=True):
                blob.reshape(*shape)
            self.instance.reshape(self.bottom, self.top)
        for blob in self.instance.blobs:
            self.add_parameter(blob.shape).data.start_as(blob.data)
        self._top_shapes = [blob.shape for blob in self.top]
        return self._top_shapes

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        shapes = self._top_shapes
        tops, blobs = [t.empty(shape, t.real) for shape in shapes], [each.data for each in self.parameters]
        rewritten = blobs if t.moves_statistics else list(map(t.like, blobs))
        t.host(partial(self._forward, shapes), bottoms + blobs, tops + rewritten)
        return tops

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        given = [dy or t.full(y.shape, 0) for y, dy in zip(b.tops, b.gradients, strict=True)]
        wanted = [t.empty(x.shape, t.real) if on else None for x, on in zip(b.bottoms, b.wanted, strict=True)]
        learned = [t.empty(each.shape, t.real) for each in self.parameters]
        t.host(partial(self._backward, b.wanted), given, [*filter(None, wanted), *learned])
        for parameter, gradient in zip(self.parameters, learned, strict=True):
            if b.learns(parameter):
                b.accumulate(parameter, gradient)
        return wanted

    def _create(self, bottoms: list[Shape]) -> None:
        spec, param = self.spec, self.spec.python_param
        user_class = self._load_class(param.module, param.layer)
        self.instance = user_class.__new__(user_class)
        if user_class.__init__ is not object.__init__:
            # Caffe hands the layer's description to a constructor, if the user wrote one.
            self.instance.__init__(*[spec] * (user_class.__init__.__code__.co_argcount > 1))
        self.instance.param_str, self.instance.phase = param.param_str, int(not self.training)
        self.instance.param_str_ = param.param_str  # its name in the Caffe that Faster R-CNN comes with
        self.instance.blobs = HostBlobs()
        self.bottom = [HostBlob(shape) for shape in bottoms]
        self.top = [
            self.bottom[index] if spec.bottom[index : index + 1] == [name] else HostBlob()
            for index, name in enumerate(spec.top)
        ]
        self.instance.setup(self.bottom, self.top)

    def _load_class(self, module: str, name: str) -> Any:
        self.require(module and name, "set module and layer in python_param")
        self.require(
            not module.startswith(".") and "/" not in module,
            f"module is a name to import, not a path like '{module}'; add its folder to PYTHONPATH",
        )
        if "caffe" not in sys.modules:
            alias_caffe()  # for the layer's own `import caffe`
        if os.getcwd() not in sys.path and "" not in sys.path:
            sys.path.append(os.getcwd())
        try:
            found = importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise self.error(f"cannot import '{module}' ({error}); add its folder to PYTHONPATH") from None
        self.require(hasattr(found, name), f"module '{module}' has no class '{name}'")
        user_class = getattr(found, name)
        self.require(
            isinstance(user_class, type) and hasattr(user_class, "setup") and hasattr(user_class, "reshape"),
            f"'{name}' in module '{module}' is not a layer; make it a class that derives from caffe.Layer",
        )
        return user_class

    def _forward(self, traced: list[Shape], *arrays: np.ndarray) -> list[np.ndarray]:
        earlier, self._interrupted = self._interrupted, None
        if earlier is None or not all(map(partial(np.array_equal, equal_nan=True), earlier, arrays)):
            for blob, array in zip([*self.bottom, *self.instance.blobs], arrays, strict=True):
                blob.reshape(*array.shape)
                blob.data[...] = array
            self._bottom_shapes = [blob.shape for blob in self.bottom]
            self.instance.reshape(self.bottom, self.top)
            self.instance.forward(self.bottom, self.top)
            self._warn_of_changed_bottoms(arrays)
        if [blob.shape for blob in self.top] != traced:
            self._interrupted = arrays
            raise ShapesChanged(self)
        return [blob.data for blob in (*self.top, *self.instance.blobs)]

    def _warn_of_changed_bottoms(self, given: Sequence[np.ndarray]) -> None:
        for index in self._bottoms_read_later:
            if not np.array_equal(self.bottom[index].data, given[index].astype(np.float32), equal_nan=True):
                name = self.spec.bottom[index]
                self.warn(f"later layers will not see what it writes to '{name}'; make that blob a top too")

    @cached_property
    def _bottoms_read_later(self) -> list[int]:
        later = self.context.earlier[self.context.earlier.index(self) + 1 :]
        read = {name for layer in later for name in layer.spec.bottom}.difference(self.spec.top)
        return [index for index, name in enumerate(self.spec.bottom) if name in read]

    def _backward(self, wanted: list[bool], *gradients: np.ndarray) -> list[np.ndarray]:
        for blob, gradient in zip(self.top, gradients, strict=True):
            blob.diff[...] = gradient
        for blob in self.instance.blobs:
            blob.diff[...] = 0
        self.instance.backward(self.top, list(wanted), self.bottom)
        bottoms = (blob for blob, on in zip(self.bottom, wanted, strict=True) if on)
        return [blob.diff for blob in (*bottoms, *self.instance.blobs)]
