"""An image list in which every image's label is a vector that its folder holds."""

import os
from functools import cached_property

import numpy as np

from caffepy.data.samples import Array, BadRecord
from caffepy.data.sources.changes import ImageFiles
from caffepy.data.sources.image_list import ImageList
from caffepy.errors import UserError

_STORED = np.dtype("<f4")


class FolderVectors(ImageList):
    """For `ann/3.jpg`, the first `length` numbers in `ann/ann.bin`."""

    length: int

    def depends_on(self) -> object:
        return super().depends_on(), self.length

    def label(self, index: int) -> Array:
        path = self._vector_path(index)
        try:
            content = self._vectors.read(index, path)
            if len(content) < self.length * _STORED.itemsize:
                raise BadRecord(
                    f"its {len(content)} bytes are too few for fea_dim ({self.length}) 32-bit floats"
                )
            vector = np.frombuffer(content, _STORED, self.length)
            if not np.isfinite(vector).all():
                raise BadRecord("it holds a value that is not finite")
        except BadRecord as problem:
            raise UserError(
                f"{self.place(index)}: its vector is in {path}, but {problem}; repair it."
            ) from None
        return vector

    def stamp(self, index: int) -> int:
        return hash((super().stamp(index), *self.label(index).tolist()))

    @cached_property
    def _vectors(self) -> ImageFiles:
        return ImageFiles(len(self))

    def _vector_path(self, index: int) -> str:
        folder = os.path.dirname(self.image_path(index))
        return os.path.join(folder, f"{os.path.basename(os.path.abspath(folder))}.bin")
