"""The array that a script gets for a blob's data or diff."""

from math import prod
from weakref import ref

import numpy as np

from caffepy.program import Shape


class Mirror:
    """C-contiguous float32 on the host. As in Caffe, its memory moves only when it has to grow."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._storage = np.zeros(prod(shape), np.float32)
        self._synced = np.zeros(shape, np.float32)  # at the last transfer, to tell what the script changed
        self._base: ref[np.ndarray] | None = None  # of every array that was handed out
        self._array: ref[np.ndarray] | None = None  # the latest of them
        self._is_pinned = False

    @staticmethod
    def around(array: np.ndarray) -> "Mirror":
        """For an array that someone holds already."""
        mirror = Mirror(array.shape)
        mirror._storage, mirror._is_pinned = array.reshape(-1), True
        return mirror

    @property
    def is_held(self) -> bool:
        return self._is_pinned or (self._base is not None and self._base() is not None)

    @property
    def is_changed(self) -> bool:
        return not np.array_equal(self._values.view(np.int32), self._synced.view(np.int32))

    def hand_out(self) -> np.ndarray:
        array, base = (held() if held else None for held in (self._array, self._base))
        if array is not None and array.shape == self.shape:
            return array
        if base is None:
            base = np.frombuffer(self._storage.data, np.float32)  # NumPy's views stop at it, as their `base`.
        array = base[: prod(self.shape)].reshape(self.shape)
        self._array, self._base = ref(array), ref(base)
        return array

    def reshape(self, shape: Shape) -> None:
        self.shape = shape
        if prod(shape) > self._storage.size:
            self._storage, self._base, self._array = np.zeros(prod(shape), np.float32), None, None

    def show(self, values: np.ndarray) -> None:
        """Takes what the device has."""
        self.reshape(values.shape)
        self._values[...] = values
        self.take()

    def take(self) -> np.ndarray:
        """The values, for the device to have."""
        self._synced = self._values.copy()
        return self._synced

    @property
    def _values(self) -> np.ndarray:
        return self._storage[: prod(self.shape)].reshape(self.shape)
