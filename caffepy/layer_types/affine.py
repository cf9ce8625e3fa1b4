"""y = activation(gamma * normalised(x) + beta + residual), per channel, as one family of kernels.

BatchNorm, Scale, Eltwise, ReLU and PReLU each supply a part, and a pass joins neighbouring parts."""

from dataclasses import dataclass
from typing import Any

from caffepy.layer_types.affine_parts import Affine, Statistics
from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.parameters import Parameter
from caffepy.program import Tensor, Trace, dtypes

_Operands = dict[str, Any]  # some of a kernel's arguments


def batch_statistics(t: Trace, x: Tensor, eps: float, sync: bool) -> Statistics:
    """The mean and biased variance of each column; with `sync`, over all ranks that share the batch."""
    ranks, channels = t.replicas if sync else 1, x.shape[1]
    moments = t.empty((2, channels), dtypes.FLOAT64)
    t.kernel("batch_moments", x.shape, x=x, moments=moments, share=1 / ranks)
    moments = t.all_reduce(moments) if ranks > 1 else moments
    mean, variance = t.empty((channels,), t.real), t.empty((channels,), t.real)
    t.kernel("mean_and_variance", channels, moments=moments, mean=mean, variance=variance)
    return Statistics(mean, variance, eps, x.shape[0] * ranks, ranks > 1)


@dataclass(frozen=True)
class _Scaling:
    """a * x + b, for each channel, and the statistics that went into a and b."""

    a: Tensor | None
    b: Tensor | None
    statistics: Statistics | None = None
    inverse_deviation: Tensor | None = None

    @property
    def is_from_batch(self) -> bool:
        return self.statistics is not None and self.statistics.samples > 0

    @property
    def normalisation(self) -> _Operands:
        if self.statistics is None:
            return {}
        mean, samples = self.statistics.mean, self.statistics.samples
        return {"mean": mean, "inverse_deviation": self.inverse_deviation, "samples": samples}


@dataclass(frozen=True)
class _Forward:
    """What forward hands to backward. `x` and `y` are matrices."""

    x: Tensor
    y: Tensor
    scaling: _Scaling
    inputs: _Operands
    activation: _Operands


class AffineLayer(Layer):
    """A layer that is nothing but an `Affine`, which its `setup` leaves in `self.affine`."""

    affine: Affine

    def as_affine(self) -> Affine | None:
        return self.affine

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        affine, x = self.affine, self._matrix(t, bottoms[0])
        scaling = self._scaling(t, x)
        activation = self._activation(t, x.shape[1])
        residual = self._matrix(t, bottoms[1]) if affine.residual else None
        inputs = {"x": x, "residual": residual, "a": scaling.a, "b": scaling.b}
        y = t.like(x, reuse=True)
        t.kernel("affine_forward", x.shape, y=y, **inputs, **activation)
        t.saved[self].forward = _Forward(x, y, scaling, inputs, activation)
        return [self._blob(t, y, bottoms[0])]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        affine, dy = self.affine, self._matrix(t, b.dy)
        forward: _Forward = t.saved[self].forward
        scaling = forward.scaling
        parts = {"dgamma": affine.gamma, "dbeta": affine.beta, "dslope": affine.activation}
        learned = {name: p for name, p in parts.items() if isinstance(p, Parameter) and b.learns(p)}
        reads_x = scaling.is_from_batch or "dgamma" in learned
        gate = self._gate(forward, reads_x)
        # The gradient before the activation is stored only where it is itself a result.
        stores_dz = bool(gate) and (affine.residual or (scaling.a is None and b.wanted[0]))
        dz = t.like(dy, reuse=True) if stores_dz else None
        sums = {name: t.empty(dy.shape[1:], t.real) for name in learned}
        correction = t.empty((2, dy.shape[1]), t.real) if scaling.is_from_batch else None
        if sums or correction:
            operands = gate | sums | scaling.normalisation | ({"x": forward.x} if reads_x else {})
            t.kernel("affine_backward_sums", dy.shape, dy=dy, dz=dz, correction=correction, **operands)
        elif dz:
            t.kernel("affine_backward", dy.shape, dy=dy, dx=dz, **gate)
        if dz:
            dy, gate = dz, {}
        dx = self._input_gradient(t, forward, dy, gate, correction) if b.wanted[0] and scaling.a else dy
        for name, parameter in learned.items():
            b.accumulate(parameter, sums[name] if parameter.data.size == dy.shape[1] else t.sum(sums[name]))
        gradients = zip((dx, dy), b.wanted, strict=False)
        return [self._blob(t, gradient, b.x) if wanted else None for gradient, wanted in gradients]

    def _scaling(self, t: Trace, x: Tensor) -> _Scaling:
        gamma, beta = (None if p is None else p.data for p in (self.affine.gamma, self.affine.beta))
        if not self.affine.statistics:
            return _Scaling(gamma, beta)
        statistics = self.affine.statistics(t, x)
        a, b, inverse_deviation = (t.empty(x.shape[1:], t.real) for _ in range(3))
        given = {"mean": statistics.mean, "variance": statistics.variance, "gamma": gamma, "beta": beta}
        computed = {"a": a, "b": b, "inverse_deviation": inverse_deviation}
        t.kernel("affine_coefficients", x.shape[1], eps=statistics.eps, **given, **computed)
        return _Scaling(a, b, statistics, inverse_deviation)

    def _activation(self, t: Trace, channels: int) -> _Operands:
        slope = self.affine.activation
        if isinstance(slope, Parameter):
            return {"activated": True, "slope": t.standard(slope.data.broadcast((channels,)))}
        return {"activated": slope is not None, "leak": slope}

    def _gate(self, forward: _Forward, reads_x: bool) -> _Operands:
        """The operands from which backward finds the activation's slope, keeping the least memory alive."""
        slope = self.affine.activation
        if slope is None:
            return {}
        output_shows_sign = not isinstance(slope, Parameter) and slope >= 0
        if output_shows_sign and (self.affine.residual or not reads_x):
            return forward.activation | {"output": forward.y}
        return forward.activation | forward.inputs

    def _input_gradient(
        self, t: Trace, forward: _Forward, dy: Tensor, gate: _Operands, correction: Tensor | None
    ) -> Tensor:
        statistics, operands = forward.scaling.statistics, gate
        if correction and statistics:
            correction = t.all_reduce(correction) if statistics.synchronised else correction
            operands = gate | {"x": forward.x, "mean": statistics.mean, "correction": correction}
        # A residual's gradient is dy itself, which therefore lives on.
        dx = t.like(forward.x if correction and self.affine.residual else dy, reuse=True)
        t.kernel("affine_backward", dy.shape, dy=dy, dx=dx, factor=forward.scaling.a, **operands)
        return dx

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
