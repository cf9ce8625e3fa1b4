"""A GPU as the runtime sees it."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from caffepy.devices.base import Address, Allocation, Device
from caffepy.devices.cuda import libraries
from caffepy.devices.cuda.context import Context, DeviceMemory, Step
from caffepy.devices.cuda.cublas import Cublas, MatrixProduct
from caffepy.devices.cuda.discovery import describe
from caffepy.devices.cuda.engines import Engines, open_cudnn
from caffepy.devices.cuda.launches import Launcher
from caffepy.devices.cuda.patches import as_matrix_products, kernel_op
from caffepy.devices.cuda.segment import BoundOp, Segment
from caffepy.devices.cuda.target import CudaTarget
from caffepy.devices.cuda.transfers import Transfers
from caffepy.errors import UserError
from caffepy.program import Precision, Tensor
from caffepy.program.ops import Conv, Gemm, Join, Kernel, MatrixLayout, Op

_AMPERE = 80


class Gpu:
    """What all the nets of a process share of one GPU."""

    def __init__(self, cuda: Any, gpu_id: int) -> None:
        self.context = Context(cuda, describe(gpu_id))
        self.launcher = Launcher(self.context)
        self.cublas = Cublas(self.context)
        self.transfers = Transfers(self.context)

    @cached_property
    def engines(self) -> Engines | None:
        cudnn = open_cudnn(self.context)
        return Engines(self.context, cudnn) if cudnn else None


_open_gpu = cache(Gpu)


class CudaDevice(Device):
    target: CudaTarget

    def __init__(self, target: CudaTarget, gpu_id: int) -> None:
        self.target = target
        self.gpu = _open_gpu(libraries.cupy(), gpu_id)
        self.context = self.gpu.context
        card = self.context.card
        self.has_tensor_cores = card.capability >= _AMPERE  # those for TF32 and bfloat16
        if target.precision is Precision.BF16 and not self.has_tensor_cores:
            raise UserError(f"GPU {gpu_id} ({card.name}) cannot multiply bfloat16; use precision: FP32")
        self._tf32 = target.precision is not Precision.FP32 and self.has_tensor_cores
        self.description = f"GPU {gpu_id} ({card.name}, {card.memory_bytes >> 20:,} MiB)"

    def allocate(self, nbytes: int, *, managed: bool = False) -> Allocation:
        self.context.activate()
        memory = DeviceMemory(self.context, nbytes, managed=managed)
        self.context.runtime.memsetAsync(memory.address, 0, nbytes, self.context.main.handle)
        return Allocation(memory.address, memory)

    def available_bytes(self) -> int:
        self.context.activate()
        return self.context.free_bytes()

    def upload(self, address: int, values: np.ndarray) -> None:
        self.context.activate()
        self.gpu.transfers.upload(address, values)

    def download(self, address: int, nbytes: int) -> np.ndarray:
        self.context.activate()
        return self.gpu.transfers.download(address, nbytes)

    def download_later(self, address: int, nbytes: int) -> Callable[[], np.ndarray]:
        self.context.activate()
        return self.gpu.transfers.download_later(address, nbytes)

    def synchronize(self) -> None:
        self.context.activate()
        self.context.main.synchronize()

    def compile(self, ops: Sequence[Op], address: Address) -> Callable[[], None]:
        self.context.activate()
        self.gpu.launcher.load((op for op in ops if isinstance(op, Kernel)), address)
        prefetches = [self._prefetches(op, address) for op in ops]
        bound = [
            BoundOp(prefetch + self._bind(op, address), op.aside, isinstance(op, Join))
            for op, prefetch in zip(ops, prefetches, strict=True)
        ]
        # A prefetch cannot be part of a graph.
        return Segment(self.context, bound, capture=any(op.steps for op in bound) and not any(prefetches))

    def _bind(self, op: Op | MatrixProduct, address: Address) -> list[Step]:
        match op:
            case Kernel():
                return self.gpu.launcher.bind(op, address)
            case MatrixProduct():
                return [self.gpu.cublas.bind(op, address, tf32=self._tf32)]
            case Gemm() | Conv():
                return self._bind_product(op, address)
            case Join():
                return []
        raise TypeError(f"a GPU cannot run {op.name}")

    def _bind_product(self, op: Gemm | Conv, address: Address) -> list[Step]:
        """The libraries can add to their output. Any other addend, and the bias, take a pass of their own."""
        in_place = op.addend is not None and address(op.addend) == address(op.output)
        if isinstance(op, Gemm):
            steps = self._bind(MatrixProduct(op.a, op.b, op.c, in_place, op.alpha), address)
            (height, cols), layout = op.c.shape[-2:], MatrixLayout.of(op.c)
            strides = {"stride": layout.leading}
            if op.batch > 1 and layout.batch_stride != height * layout.leading:
                strides |= {"height": height, "batch_stride": layout.batch_stride}
        else:
            steps = self._bind_convolution(op, address, in_place)
            cols = op.output.shape[1]
            strides = {"stride": cols}
        addend = None if in_place else op.addend
        if addend or op.bias:
            extent = {"rows": op.output.size // cols, "cols": cols, **strides}
            terms = kernel_op(
                "add_product_terms", op.output.dtype, y=op.output, addend=addend, bias=op.bias, **extent
            )
            steps += self._bind(terms, address)
        return steps

    def _bind_convolution(self, op: Conv, address: Address, accumulate: bool) -> list[Step]:
        if engines := self.gpu.engines:
            deterministic = self.target.deterministic
            step = engines.bind(
                op, address, accumulate=accumulate, tf32=self._tf32, deterministic=deterministic
            )
            if step:
                return [step]
        return [step for part in as_matrix_products(op, accumulate) for step in self._bind(part, address)]

    def _prefetches(self, op: Op, address: Address) -> list[Step]:
        """Brings an op's managed operands in whole, which is far quicker than page by page.
        One so large that it would push the others out is left to the pages that the op touches."""
        card, runtime = self.context.card, self.context.runtime

        def prefetch(start: int, nbytes: int) -> Step:
            return lambda stream: runtime.memPrefetchAsync(start, nbytes, card.id, stream.handle)

        spans = {(address(x), _span(x)) for x in op.tensors if card.pages_on_demand and _is_managed(x)}
        return [prefetch(*span) for span in sorted(spans) if span[1] <= card.memory_bytes // 8]


def _is_managed(tensor: Tensor) -> bool:
    root = tensor.buffer.root()[0]
    return root.managed and root.persistent and tensor.size > 0


def _span(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    return (last + 1) * tensor.dtype.itemsize
