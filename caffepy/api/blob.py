"""Blobs as pycaffe shows them: C-contiguous float32 arrays that mirror tensors on the device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from caffepy.layer_types.python import BlobShapes, reshaped
from caffepy.program import Shape, Tensor
from caffepy.runtime.memory import Memory


@dataclass
class HostCopy:
    """Mirrors of the same memory have one between them."""

    array: np.ndarray | None = None
    synced: np.ndarray | None = None  # the array at its last transfer, to tell what the user changed


class Mirror:
    """Made on first use, and fixed in address for as long as the shape is."""

    def __init__(self, memory: Memory, tensor: Callable[[], Tensor]) -> None:
        self._memory = memory
        self.tensor = tensor
        self.host = HostCopy()

    @property
    def is_used(self) -> bool:
        return self.host.array is not None

    @property
    def is_reshaped(self) -> bool:
        return self.host.synced is not None and self.host.synced.shape != self.shape

    @property
    def shape(self) -> Shape:
        return self.tensor().shape if self.host.array is None else self.host.array.shape

    def get(self) -> np.ndarray:
        return self.pull() if self.host.array is None else self.host.array

    def show_in(self, array: np.ndarray) -> None:
        """Takes this array as its own, unless it has one."""
        if not self.is_used:
            self.host.array = array
            self.pull()

    def pull(self) -> np.ndarray:
        host, values = self.host, self._memory.view(self.tensor())
        if host.array is None or host.array.shape != values.shape:
            host.array = np.empty(values.shape, np.float32)
        host.array[...] = values
        host.synced = host.array.copy()
        return host.array

    def push(self) -> None:
        if self.shape == (tensor := self.tensor()).shape:
            self._memory.write(tensor, self.get())
            self.host.synced = self.get().copy()

    def is_changed(self) -> bool:
        synced = self.host.synced
        return synced is None or not np.array_equal(self.get().view(np.int32), synced.view(np.int32))


class Blob(BlobShapes):
    def __init__(self, data: Mirror, diff: Mirror) -> None:
        self._data, self._diff = data, diff

    # The setters make `blob.data -= step` work.
    data = property(lambda self: self._data.get(), lambda self, values: np.copyto(self.data, values))
    diff = property(lambda self: self._diff.get(), lambda self, values: np.copyto(self.diff, values))

    @property
    def shape(self) -> Shape:
        return self._data.shape

    def reshape(self, *dims: int) -> None:
        """For an input. The net follows at its next `reshape` or `forward`."""
        if (shape := tuple(map(int, dims))) != self.shape:
            self._data.host.array = reshaped(self._data.get(), shape)
            self._diff.host.array = np.zeros(shape, np.float32)


class ParameterBlob(Blob):
    def reshape(self, *dims: int) -> None:
        if tuple(dims) != self.shape:
            raise ValueError(f"a parameter keeps its shape, {self.shape}; change the layer in the prototxt")
