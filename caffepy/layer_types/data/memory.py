"""MemoryData."""

import numpy as np
from numpy.typing import ArrayLike

from caffepy.data.samples import FEW_SAMPLES, spread_over
from caffepy.layer_types.base import DataLayer
from caffepy.layer_types.registry import register
from caffepy.program import Role, Shape, Tensor, Trace
from caffepy.runtime import Runtime


@register("MemoryData")
class MemoryData(DataLayer):
    """Serves the arrays given to `set_arrays` in turn. As in Caffe, it neither copies nor transforms."""

    top_count = 2
    length = 0

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, real = self.spec.memory_data_param, self.context.job.target.precision.real
        self.batch_size = self.context.batch_size or param.batch_size
        shapes = [(self.batch_size, param.channels, param.height, param.width), (self.batch_size,)]
        self.require(all(shapes[0]), "set batch_size, channels, height and width in memory_data_param")
        self.tensors = [Tensor.allocate(self.name, shape, real, Role.DATA) for shape in shapes]
        self._arrays: list[np.ndarray] = []
        if isinstance(previous := self.context.previous.get(self.name), MemoryData):
            self._arrays, self.length, self.position = previous._arrays, previous.length, previous.position
        return shapes

    def set_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        data, labels, sample = np.asarray(data), np.asarray(labels), self.tensors[0].shape[1:]
        self.require(
            data.shape[1:] == sample and len(data),
            f"the data has shape {data.shape}, not N samples of {sample}",
        )
        self.require(labels.size == len(data), f"there are {labels.size} labels for {len(data)} samples")
        self._arrays, self.length, self.position = [data, labels.reshape(-1)], len(data), 0

    def preview(self, top: int, most: int = FEW_SAMPLES) -> np.ndarray | None:
        if not self._arrays:
            return None
        return self._arrays[top][spread_over(self.length, most)].astype(self.tensors[top].dtype)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return self.tensors

    def feed(self, runtime: Runtime) -> None:
        self.require(self._arrays, "it has no data; call net.set_input_arrays(data, labels) from Python")
        job = self.context.job
        rows = (self.position + job.rank * self.batch_size + np.arange(self.batch_size)) % self.length
        for tensor, array in zip(self.tensors, self._arrays, strict=True):
            runtime.memory.write(tensor, array[rows])
        self.position += job.ranks * self.batch_size
