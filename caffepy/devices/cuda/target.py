"""A GPU as tracing sees it. The dry run and a real run reserve the same workspace, from shapes alone."""

from dataclasses import dataclass

from caffepy.devices.cuda import cublas, transfers
from caffepy.devices.cuda.geometry import sums_workspace
from caffepy.devices.cuda.patches import smallest_workspace
from caffepy.program import Target
from caffepy.program.ops import Conv, Kernel, Op

# Estimates of what a rank holds on its GPU outside any plan. The first term is CUDA's context and code.
RUNTIME_BYTES = (900 << 20) + cublas.WORKSPACE_BYTES + transfers.STAGING_BYTES
NCCL_BYTES = 700 << 20


@dataclass(frozen=True)
class CudaTarget(Target):
    kind = "cuda"
    multiplies_bfloat16 = True
    is_bandwidth_bound = True

    deterministic: bool = False
    workspace_mb: int = 300  # 0 is no cap

    def workspace(self, op: Op) -> int:
        if isinstance(op, Kernel) and op.signature.sums:
            return sums_workspace(op)
        if isinstance(op, Conv):
            offered = _engine_allowance(op)
            capped = min(offered, self.workspace_mb << 20) if self.workspace_mb else offered
            return max(capped, smallest_workspace(op))
        return 0


def _engine_allowance(op: Conv) -> int:
    """An estimate of what cuDNN's good engines ask for: padded copies of the operands, or partial
    sums of the filters. An engine that wants more is passed over."""
    padding = max(1, 8 // op.x.shape[1])
    return 2 * (padding * op.x.nbytes + op.y.nbytes) + 8 * op.w.nbytes + (1 << 20)
