"""A GPU as tracing sees it. The dry run and a real run reserve the same workspace, from shapes alone."""

from dataclasses import dataclass

from caffepy.devices.cuda import cublas, transfers
from caffepy.devices.cuda.geometry import sums_workspace
from caffepy.devices.cuda.patches import smallest_workspace
from caffepy.program import Precision, Target, Tensor
from caffepy.program.ops import Conv, Direction, Kernel, Op

# Estimates of what a rank holds on its GPU outside any plan. The first term is CUDA's context and code.
RUNTIME_BYTES = (900 << 20) + cublas.WORKSPACE_BYTES + transfers.STAGING_BYTES
NCCL_BYTES = 700 << 20
_USUAL_CAP = 300 << 20
_TENSOR_CORE_CHANNELS = 8


@dataclass(frozen=True)
class CudaTarget(Target):
    kind = "cuda"
    has_own_memory = has_side_stream = True
    is_bandwidth_bound = True
    tile_bytes = 128 << 20  # fills the device
    kept_tiles_bytes = 1 << 30
    merged_elements = 1 << 24

    deterministic: bool = False
    workspace_mb: int | None = None  # the user's cap, if any; 0 is no cap

    @property
    def product_multiple(self) -> int:
        """Tensor cores load 16 bytes at a time, but take float64 as it comes."""
        return 1 if self.precision is Precision.FP64 else 16 // self.precision.storage.itemsize

    def workspace(self, op: Op) -> int:
        if isinstance(op, Kernel) and op.signature.sums:
            return sums_workspace(op)
        if isinstance(op, Conv):
            cap = _default_cap(op) if self.workspace_mb is None else self.workspace_mb << 20
            offered = min(_engine_allowance(op), cap) if cap else _engine_allowance(op)
            return max(offered, smallest_workspace(op))
        return 0


def _default_cap(op: Conv) -> int:
    """Tensor cores take channels in eights. Given others, such as an image's three, their engines first
    copy the operands, and the cap must leave room for that."""
    x_fits, y_fits = (each.shape[1] % _TENSOR_CORE_CHANNELS == 0 for each in (op.x, op.y))
    if x_fits and y_fits:
        return _USUAL_CAP
    copied = [op.x] if y_fits and op.direction == Direction.FORWARD else [op.x, op.y]
    partial_sums = 32 << 20
    return max(_USUAL_CAP, sum(map(_padded_bytes, copied)) + partial_sums)


def _padded_bytes(images: Tensor) -> int:
    channels = images.shape[1]
    return images.nbytes // channels * (channels + -channels % _TENSOR_CORE_CHANNELS)


def _engine_allowance(op: Conv) -> int:
    """An estimate of what cuDNN's good engines ask for: padded copies of the operands, or partial
    sums of the filters. An engine that wants more is passed over."""
    padding = max(1, 8 // op.x.shape[1])
    return 2 * (padding * op.x.nbytes + op.y.nbytes) + 8 * op.w.nbytes + (1 << 20)
