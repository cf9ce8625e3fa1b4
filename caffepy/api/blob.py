"""Blobs as pycaffe shows them: C-contiguous float32 arrays that mirror tensors on the device."""

from collections.abc import Callable

import numpy as np

from caffepy.layers.python import BlobShapes, reshaped
from caffepy.program import Shape, Tensor
from caffepy.runtime.memory import Memory


class Mirror:
    """Made on first use, and fixed in address for as long as the shape is."""

    def __init__(self, memory: Memory, tensor: Callable[[], Tensor]) -> None:
        self._memory = memory
        self.tensor = tensor
        self.array: np.ndarray | None = None
        self._synced: np.ndarray | None = None  # the array as it was then, to tell what the user changed

    def get(self) -> np.ndarray:
        if self.array is None:
            self.pull()
        assert self.array is not None
        return self.array

    def pull(self) -> None:
        values = self._memory.view(self.tensor())
        if self.array is None or self.array.shape != values.shape:
            self.array = np.empty(values.shape, np.float32)
        self.array[...] = values
        self._synced = self.array.copy()

    def push(self) -> None:
        if self.array is not None and self.array.shape == (tensor := self.tensor()).shape:
            self._memory.write(tensor, self.array)
            self._synced = self.array.copy()

    def is_changed(self) -> bool:
        assert self.array is not None
        return self._synced is None or not np.array_equal(
            self.array.view(np.int32), self._synced.view(np.int32)
        )


class Blob(BlobShapes):
    def __init__(self, memory: Memory, data: Callable[[], Tensor], diff: Callable[[], Tensor]) -> None:
        self._data, self._diff = Mirror(memory, data), Mirror(memory, diff)

    # The setters make `blob.data -= step` work.
    data = property(lambda self: self._data.get(), lambda self, values: np.copyto(self.data, values))
    diff = property(lambda self: self._diff.get(), lambda self, values: np.copyto(self.diff, values))

    @property
    def shape(self) -> Shape:
        return self._data.tensor().shape if self._data.array is None else self._data.array.shape

    def reshape(self, *dims: int) -> None:
        """For an input. The net follows at its next `reshape` or `forward`."""
        if (shape := tuple(map(int, dims))) != self.shape:
            self._data.array = reshaped(self._data.get(), shape)
            self._diff.array = np.zeros(shape, np.float32)
