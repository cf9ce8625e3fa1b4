"""y = activation(gamma * normalised(x) + beta + residual), per channel, as one family of kernels.

BatchNorm, Scale, Eltwise, ReLU and PReLU each supply a part, and a pass joins neighbouring parts."""

from typing import Any

from caffepy.layer_types.affine_parts import Affine, Statistics
from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.parameters import Parameter
from caffepy.program import Tensor, Trace, dtypes


def batch_statistics(t: Trace, x: Tensor, eps: float, sync: bool) -> Statistics:
    """The mean and biased variance of each column; with `sync`, over all ranks that share the batch."""
    ranks, channels = t.replicas if sync else 1, x.shape[1]
    moments = t.empty((2, channels), dtypes.FLOAT64)
    t.kernel("batch_moments", x.shape, x=x, moments=moments, share=1 / ranks)
    moments = t.all_reduce(moments) if ranks > 1 else moments
    mean, variance = t.empty((channels,), t.real), t.empty((channels,), t.real)
    t.kernel("mean_and_variance", channels, moments=moments, mean=mean, variance=variance)
    return Statistics(mean, variance, eps, x.shape[0] * ranks, ranks > 1)


class AffineLayer(Layer):
    """A layer that is nothing but an `Affine`, which its `setup` leaves in `self.affine`."""

    affine: Affine

    def as_affine(self) -> Affine | None:
        return self.affine

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        affine, x = self.affine, self._matrix(t, bottoms[0])
        channels = (x.shape[1],)
        a, b = (None if p is None else p.data for p in (affine.gamma, affine.beta))
        saved = t.saved[self]
        saved.statistics = statistics = affine.statistics(t, x) if affine.statistics else None
        saved.inverse_deviation = None
        if statistics:
            given = {"mean": statistics.mean, "variance": statistics.variance, "gamma": a, "beta": b}
            a, b, saved.inverse_deviation = (t.empty(channels, t.real) for _ in range(3))
            computed = {"a": a, "b": b, "inverse_deviation": saved.inverse_deviation}
            t.kernel("affine_coefficients", x.shape[1], eps=statistics.eps, **given, **computed)
        saved.activation = {"activated": affine.activation is not None}
        if isinstance(affine.activation, Parameter):
            saved.activation["slope"] = t.standard(affine.activation.data.broadcast(channels))
        else:
            saved.activation["leak"] = affine.activation
        residual = self._matrix(t, bottoms[1]) if affine.residual else None
        saved.inputs = {"x": x, "residual": residual, "a": a, "b": b}
        saved.y = t.like(x, reuse=True)
        t.kernel("affine_forward", x.shape, y=saved.y, **saved.inputs, **saved.activation)
        return [self._blob(t, saved.y, bottoms[0])]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        affine, saved = self.affine, t.saved[self]
        statistics = saved.statistics
        x, factor, dy = saved.inputs["x"], saved.inputs["a"], self._matrix(t, b.dy)
        from_batch = statistics is not None and statistics.samples > 0
        parts = {"dgamma": affine.gamma, "dbeta": affine.beta, "dslope": affine.activation}
        learned = {name: p for name, p in parts.items() if isinstance(p, Parameter) and b.learns(p)}
        gate = self._gate(saved, reads_x=from_batch or "dgamma" in learned)
        # The gradient before the activation is stored only where it is itself a result.
        stores_dz = bool(gate) and (affine.residual or (factor is None and b.wanted[0]))
        dz = t.like(dy, reuse=True) if stores_dz else None
        sums = {name: t.empty(dy.shape[1:], t.real) for name in learned}
        correction = t.empty((2, dy.shape[1]), t.real) if from_batch else None
        mean = statistics.mean if statistics else None
        if learned or from_batch:
            operands = gate | sums | ({"x": x} if from_batch or "dgamma" in learned else {})
            t.kernel(
                "affine_backward_sums",
                dy.shape,
                dy=dy,
                dz=dz,
                mean=mean,
                inverse_deviation=saved.inverse_deviation,
                correction=correction,
                samples=statistics.samples if statistics else 0,
                **operands,
            )
        elif dz:
            t.kernel("affine_backward", dy.shape, dy=dy, dx=dz, **gate)
        if dz:
            dy, gate = dz, {}
        dx = dy
        if b.wanted[0] and factor:
            if correction and statistics and statistics.synchronised:
                correction = t.all_reduce(correction)
            operands = gate | ({"x": x, "mean": mean, "correction": correction} if correction else {})
            dx = t.like(x if x and correction and affine.residual else dy, reuse=True)
            t.kernel("affine_backward", dy.shape, dy=dy, dx=dx, factor=factor, **operands)
        for name, parameter in learned.items():
            b.accumulate(parameter, sums[name] if parameter.data.size == dy.shape[1] else t.sum(sums[name]))
        gradients = zip((dx, dy), b.wanted, strict=False)
        return [self._blob(t, gradient, b.x) if wanted else None for gradient, wanted in gradients]

    def _gate(self, saved: Any, reads_x: bool) -> dict[str, Any]:
        """The operands from which backward finds the activation's slope, keeping the least memory alive."""
        slope = self.affine.activation
        if slope is None:
            return {}
        output_shows_sign = not isinstance(slope, Parameter) and slope >= 0
        if output_shows_sign and (self.affine.residual or not reads_x):
            return saved.activation | {"output": saved.y}
        return saved.activation | saved.inputs

    def _matrix(self, t: Trace, blob: Tensor) -> Tensor:
        return t.rows(blob, 1) if self._by_channel(blob) else blob.view(-1, self._free_width(blob))

    def _blob(self, t: Trace, matrix: Tensor, like: Tensor) -> Tensor:
        if self._by_channel(like):
            return t.from_rows(matrix, like.shape, 1)
        return matrix.strided(like.shape, like.strides)

    def _by_channel(self, blob: Tensor) -> bool:
        return len(blob.shape) > 1 and not self._is_uniform()

    def _is_uniform(self) -> bool:
        """Whether all channels are treated alike, so that any row width will do."""
        affine = self.affine
        return not (
            affine.statistics or affine.gamma or affine.beta or isinstance(affine.activation, Parameter)
        )

    def _free_width(self, blob: Tensor) -> int:
        widths = (256, 64, 16, 4, 1) if self._is_uniform() else (1,)
        return next(width for width in widths if blob.size % width == 0)
