"""Products of two blobs: MatMul and Attention."""

from math import prod, sqrt

import numpy as np

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb


@register("MatMul")
class MatMul(Layer):
    """a @ b over the last two axes. Those before them are a batch, and broadcast as in NumPy."""

    bottom_count = 2
    keeps_layouts = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        a, b = bottoms
        problem = f"cannot multiply shapes {a} and {b}"
        self.require(
            min(len(a), len(b)) >= 2 and a[-1] == b[-2],
            f"{problem}; give (..., M, K) and (..., K, N), with a Permute layer to transpose one",
        )
        batches = zip(reversed(a[:-2]), reversed(b[:-2]), strict=False)
        self.require(
            all(m == n or 1 in (m, n) for m, n in batches),
            f"{problem}; before the last two axes, their sizes must be equal or 1",
        )
        return [(*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        return [t.gemm(*bottoms)]


def score_scale(param: pb.AttentionParameter, head_width: int) -> float:
    return param.scale if param.HasField("scale") else 1 / sqrt(head_width)


@register("Attention")
class Attention(Layer):
    """softmax(scale * q k') v for each head, from [N, T, 3 C] to [N, T, C].

    The bottom's last axis holds q, k and v in turn, each of them head by head. Backward computes the
    T x T weights again, since keeping them would take memory that grows with the square of T."""

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, shape = self.spec.attention_param, bottoms[0]
        self.require(
            len(shape) == 3 and param.num_heads and shape[2] and shape[2] % (3 * param.num_heads) == 0,
            f"the bottom {shape} must be (samples, tokens, 3 x num_heads x a head's width), as an "
            f"InnerProduct with axis: 2 gives it, and num_heads is {param.num_heads}",
        )
        self.parts = (3, param.num_heads, shape[2] // (3 * param.num_heads))
        self.scale = score_scale(param, self.parts[2])
        self.top_shape = (*shape[:2], shape[2] // 3)
        return [self.top_shape]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        t.saved[self].qkv = qkv = t.row_major(self._by_head(bottoms[0]))
        q, k, v = (qkv.select(0, index) for index in range(3))
        return [t.reshape(t.gemm(self._weights(t, q, k), v).permute((0, 2, 1, 3)), self.top_shape)]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        q, k, v = (t.saved[self].qkv.select(0, index) for index in range(3))
        dy = t.row_major(b.dy.split(2, self.parts[1:]).permute((0, 2, 1, 3)))
        dx = t.like(b.x)
        dq, dk, dv = (self._by_head(dx).select(0, index) for index in range(3))

        weights = self._weights(t, q, k)
        t.gemm(weights.T, dy, out=dv)
        dweights, dscores = t.gemm(dy, v.T), t.like(weights)
        extent = (prod(weights.shape[:-1]), weights.shape[-1])
        t.kernel("softmax_backward", extent, y=weights, dy=dweights, dx=dscores)
        t.gemm(dscores, k, alpha=self.scale, out=dq)
        t.gemm(dscores.T, q, alpha=self.scale, out=dk)
        return [dx]

    def _by_head(self, x: Tensor) -> Tensor:
        """A view of shape [3, N, heads, T, width]."""
        return x.split(2, self.parts).permute((2, 0, 3, 1, 4))

    def _weights(self, t: Trace, q: Tensor, k: Tensor) -> Tensor:
        return t.softmax(t.gemm(q, k.T, alpha=self.scale))
