"""A GPU as the runtime sees it."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

import numpy as np

from caffepy.devices.base import Address, Allocation, Device
from caffepy.devices.cuda import fusion
from caffepy.devices.cuda.context import Context, DeviceMemory, Launch
from caffepy.devices.cuda.cublas import MatrixProduct
from caffepy.devices.cuda.epilogues import epilogues
from caffepy.devices.cuda.patches import as_matrix_products, kernel_op
from caffepy.devices.cuda.problems import DATA_TYPES, Problem
from caffepy.devices.cuda.resources import resource_pool
from caffepy.devices.cuda.segment import BoundOp, Segment
from caffepy.devices.cuda.support import has_tensor_cores
from caffepy.devices.cuda.target import CudaTarget
from caffepy.program import Precision, Shape, Tensor
from caffepy.program.ops import Conv, Gemm, Join, Kernel, MatrixLayout, Op

# Enough for a training batch, a test batch and a last, short one. A convolution that sees more shapes is
# a detector's, and a shape will not last long enough to repay the timing of engines.
_SHAPES_WORTH_TIMING = 3


class CudaDevice(Device):
    """It has streams, handles and staging buffers of its own, so two devices can work in two threads."""

    target: CudaTarget

    def __init__(self, target: CudaTarget, gpu_id: int) -> None:
        self.target = target
        self._pool = resource_pool(gpu_id)
        self.launcher = self._pool.launcher
        self.card = card = self._pool.gpu.card
        self.has_tensor_cores = has_tensor_cores(card)
        self._tf32 = target.precision is not Precision.FP32 and self.has_tensor_cores
        self._may_fuse = self.has_tensor_cores and os.environ.get("CAFFEPY_CUDNN_FUSION") != "0"
        self._inputs_seen: defaultdict[tuple[str, int], set[Shape]] = defaultdict(set)
        self.resources = self._pool.lend(self)
        self.description = f"GPU {gpu_id} ({card.name}, {card.memory_bytes >> 20:,} MiB)"

    @property
    def context(self) -> Context:
        return self.resources.context

    def start_communicating(self) -> Context:
        """Moves this device, before it compiles anything, to the context that has the rank's collectives."""
        self.resources = self._pool.for_communicating()
        return self.context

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
        self.resources.transfers.upload(address, values)

    def download(self, address: int, nbytes: int) -> np.ndarray:
        self.context.activate()
        return self.resources.transfers.download(address, nbytes)

    def download_later(self, address: int, nbytes: int) -> Callable[[], np.ndarray]:
        self.context.activate()
        return self.resources.transfers.download_later(address, nbytes)

    def synchronize(self) -> None:
        self.context.activate()
        self.context.main.synchronize()

    def compile(self, ops: Sequence[Op], address: Address) -> Callable[[], None]:
        self.context.activate()
        self.launcher.load((op for op in ops if isinstance(op, Kernel)), address)
        prefetches = [self._prefetches(op, address) for op in ops]
        bound = [
            BoundOp(prefetch + launches, op.aside, isinstance(op, Join))
            for op, prefetch, launches in zip(ops, prefetches, self._bind_each(ops, address), strict=True)
        ]
        # A prefetch cannot be part of a graph.
        return Segment(self.context, bound, capture=any(op.launches for op in bound) and not any(prefetches))

    def _bind_each(self, ops: Sequence[Op], address: Address) -> Iterator[list[Launch]]:
        """An op whose work is fused into the convolution before it has no launches of its own."""
        done: list[Op] = []
        for op, following in zip_longest(ops, ops[1:]):
            if op in done:
                yield []
            elif isinstance(op, Conv) and (fused := self._fuse(op, following, address)):
                done, launches = fused
                yield launches
            else:
                yield self._bind(op, address)

    def _fuse(self, op: Conv, following: Op | None, address: Address) -> tuple[list[Op], list[Launch]] | None:
        """The ops that one of cuDNN's fused engines takes over, and its launches."""
        is_worth_it = op.y.size >= fusion.WORTH_FUSING and self._is_worth_timing(op)
        if (
            self._may_fuse
            and is_worth_it
            and op.x.dtype in DATA_TYPES
            and (fusions := self.resources.fusions)
        ):
            # cuDNN's statistics are less exact than ours, so FP32 does without them.
            for epilogue in epilogues(op, following, address, sums=self._tf32):
                if launches := fusions.bind(epilogue, address, self._bind, tf32=self._tf32):
                    return epilogue.ops, launches
        return None

    def _bind(self, op: Op | MatrixProduct, address: Address) -> list[Launch]:
        match op:
            case Kernel():
                return self.launcher.bind(op, address)
            case MatrixProduct():
                return [self.resources.cublas.bind(op, address, tf32=self._tf32)]
            case Gemm() | Conv():
                return self._bind_product(op, address)
            case Join():
                return []
        raise TypeError(f"a GPU cannot run {op.name}")

    def _bind_product(self, op: Gemm | Conv, address: Address) -> list[Launch]:
        """The libraries can add to their output. Any other addend, and the bias, take a pass of their own."""
        in_place = op.addend is not None and address(op.addend) == address(op.output)
        if isinstance(op, Gemm):
            launches = self._bind(MatrixProduct(op.a, op.b, op.c, in_place, op.alpha), address)
            (height, cols), layout = op.c.shape[-2:], MatrixLayout.of(op.c)
            strides = {"stride": layout.leading}
            if op.batch > 1 and layout.batch_stride != height * layout.leading:
                strides |= {"height": height, "batch_stride": layout.batch_stride}
        else:
            launches = self._bind_convolution(op, address, in_place)
            cols = op.output.shape[1]
            strides = {"stride": cols}
        addend = None if in_place else op.addend
        if addend or op.bias:
            extent = {"rows": op.output.size // cols, "cols": cols, **strides}
            terms = kernel_op(
                "add_product_terms", op.output.dtype, y=op.output, addend=addend, bias=op.bias, **extent
            )
            launches += self._bind(terms, address)
        return launches

    def _bind_convolution(self, op: Conv, address: Address, accumulate: bool) -> list[Launch]:
        if op.x.dtype in DATA_TYPES and (engines := self.resources.engines):
            addresses = [address(x) for x in (op.x, op.w, op.y)]
            problem = Problem.of(op, addresses, accumulate, self._tf32, self.target.deterministic)
            if launch := engines.bind(problem, op, address, timed=self._is_worth_timing(op)):
                return [launch]
        parts = as_matrix_products(op, accumulate)
        return [launch for part in parts for launch in self._bind(part, address)]

    def _is_worth_timing(self, op: Conv) -> bool:
        seen = self._inputs_seen[op.layer, op.node]
        if len(seen) < _SHAPES_WORTH_TIMING:
            seen.add(op.x.shape)
        return op.x.shape in seen and not self.target.deterministic

    def _prefetches(self, op: Op, address: Address) -> list[Launch]:
        """Brings an op's managed operands in whole, which is far quicker than page by page.
        One so large that it would push the others out is left to the pages that the op touches."""
        card, runtime = self.context.card, self.context.runtime

        def prefetch(start: int, nbytes: int) -> Launch:
            return lambda stream: runtime.memPrefetchAsync(start, nbytes, card.id, stream.handle)

        spans = {(address(x), _span(x)) for x in op.tensors if card.pages_on_demand and _is_managed(x)}
        return [prefetch(*span) for span in sorted(spans) if span[1] <= card.memory_bytes // 8]


def _is_managed(tensor: Tensor) -> bool:
    root = tensor.buffer.root()[0]
    return root.managed and root.persistent and tensor.size > 0


def _span(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    return (last + 1) * tensor.dtype.itemsize
