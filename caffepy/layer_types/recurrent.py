"""RNN and LSTM, unrolled over time as they are traced. Both compute in the widest float type."""

from math import prod
from typing import ClassVar

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.curves import apply_curve
from caffepy.layer_types.parameters import Parameter
from caffepy.layer_types.registry import register
from caffepy.program import Role, Shape, Tensor, Trace


class _Recurrent(Layer):
    """Bottoms: x (T, N, ...); `continues` (T, N), 0 where a sequence starts; optionally an input (N, ...)
    that all steps share; with `expose_hidden`, the states to start from, whose last values become tops."""

    bottom_count = range(2, 6)
    top_count = range(1, 4)
    keeps_types = True
    state_names: ClassVar[tuple[str, ...]]  # "h" comes first
    gate_count: ClassVar[int]

    def cell(self, t: Trace, step: int, states: list[Tensor]) -> list[Tensor]:
        """The states after a step, from the saved `gates` and those before it. h goes into `hidden`."""
        raise NotImplementedError

    def cell_backward(self, t: Trace, step: int, dstates: list[Tensor], dgates: Tensor) -> list[Tensor]:
        """Writes `dgates`, and gives the gradients of the states other than h before the step."""
        raise NotImplementedError

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        param, (x, continues, *others) = self.spec.recurrent_param, bottoms
        self.require(param.num_output, "set num_output in recurrent_param")
        self.require(
            len(x) >= 2 and continues == x[:2] and x[0],
            f"the first two bottoms must be (steps, streams, ...) and (steps, streams), not {bottoms[:2]}",
        )
        self.steps, self.streams, self.width = x[0], x[1], param.num_output
        exposed = [(1, self.streams, self.width)] * len(self.state_names) * param.expose_hidden
        static, given = others[: len(others) - len(exposed)], others[len(others) - len(exposed) :]
        self.require(
            given == exposed and [shape[:1] for shape in static] in ([], [(self.streams,)]),
            f"after the first two bottoms may come a static input ({self.streams}, ...), and then must "
            f"come {len(exposed)} states of shape {(1, self.streams, self.width)}; but there are {others}",
        )
        gates = self.gate_count * self.width
        self.input_weight = self.add_parameter((gates, prod(x[2:])), param.weight_filler)
        self.bias = self.add_parameter((gates,), param.bias_filler)
        self.static_weight = (
            self.add_parameter((gates, prod(static[0][1:])), param.weight_filler) if static else None
        )
        self.hidden_weight = self.add_parameter((gates, self.width), param.weight_filler)
        if not exposed:
            self.state = {name: self._carried(name) for name in self.state_names}
        return [(self.steps, self.streams, self.width), *exposed]

    def _carried(self, name: str) -> Tensor:
        """A state between passes. It holds all ranks' streams, so that any one of them can save it."""
        shape = (self.streams * self.context.replicas, self.width)
        earlier = self.context.previous.get(self.name, self).state.get(name)
        if earlier and earlier.shape == shape:
            return earlier
        real = self.context.job.target.precision.real
        return Tensor.allocate(f"{self.name}/{name}", shape, real, Role.SOLVER_STATE)

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        saved = t.saved[self]
        x, saved.continues, *others = (t.cast(bottom, t.real) for bottom in bottoms)
        saved.x = t.reshape(x, (self.steps * self.streams, self.input_weight.shape[1]))
        saved.gates = t.gemm(saved.x, self.input_weight.data.T, bias=self.bias.data)
        if self.static_weight:
            saved.static = t.reshape(others.pop(0), (self.streams, self.static_weight.shape[1]))
            shared = t.gemm(saved.static, self.static_weight.data.T)
            repeated = t.standard(shared.broadcast((self.steps, *shared.shape), 1))
            saved.gates = t.add(saved.gates, repeated)
        states = [state.view(self.streams, self.width) for state in others] or [
            t.combine(1, state.narrow(0, t.first_index(self.streams), self.streams))
            for state in self.state.values()
        ]
        saved.hidden, saved.recalled = (t.empty((saved.x.shape[0], self.width), t.real) for _ in range(2))
        saved.history = [states]
        for step in range(self.steps):
            recalled, gates = self.at(step, saved.recalled), self.at(step, saved.gates)
            t.scale_rows(states[0], saved.continues.select(0, step), out=recalled)
            t.gemm(recalled, self.hidden_weight.data.T, addend=gates, out=gates)
            states = self.cell(t, step, states)
            saved.history.append(states)
        for state, carried in zip(states, self.state.values(), strict=False):
            t.copy(
                t.all_gather(state) if t.replicas > 1 else state,
                carried.narrow(0, 0, self.streams * t.replicas),
            )
        exposed = [] if self.state else [state.view(1, *state.shape) for state in states]
        return [self.output(t).view(self.steps, self.streams, self.width), *exposed]

    def output(self, t: Trace) -> Tensor:
        hidden: Tensor = t.saved[self].hidden
        return hidden

    def output_backward(self, t: Trace, b: Backward, doutput: Tensor) -> Tensor:
        return doutput

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        saved = t.saved[self]

        def or_zeros(top: int, shape: Shape) -> Tensor:
            gradient = b.gradients[top] if top < len(b.gradients) else None
            return gradient.view(*shape) if gradient else t.full(shape, 0, t.real)

        dhidden = self.output_backward(t, b, or_zeros(0, saved.hidden.shape))
        dh, *dothers = (or_zeros(1 + i, (self.streams, self.width)) for i in range(len(self.state_names)))
        dh, dgates = t.add(dh, self.at(self.steps - 1, dhidden)), t.like(saved.gates)
        for step in reversed(range(self.steps)):
            dothers = self.cell_backward(t, step, [dh, *dothers], self.at(step, dgates))
            drecalled = t.gemm(self.at(step, dgates), self.hidden_weight.data)
            earlier = self.at(step - 1, dhidden) if step else None
            dh = t.scale_rows(drecalled, saved.continues.select(0, step), earlier)
        _learn(t, b, self.hidden_weight, None, saved.recalled, dgates)
        _learn(t, b, self.input_weight, self.bias, saved.x, dgates)
        dx = t.gemm(dgates, self.input_weight.data).view(*b.x.shape) if b.wanted[0] else None
        gradients = [dx, None]
        if self.static_weight:
            dshared = t.sum_columns(dgates.view(self.steps, -1)).view(self.streams, -1)
            _learn(t, b, self.static_weight, None, saved.static, dshared)
            shape = b.bottoms[2].shape
            gradients.append(t.gemm(dshared, self.static_weight.data).view(*shape) if b.wanted[2] else None)
        return gradients if self.state else [*gradients, *(d.view(1, *d.shape) for d in (dh, *dothers))]

    def at(self, step: int, matrix: Tensor) -> Tensor:
        """One step's rows."""
        return matrix.narrow(0, step * self.streams, self.streams)


def _learn(t: Trace, b: Backward, weight: Parameter, bias: Parameter | None, x: Tensor, dy: Tensor) -> None:
    if bias and b.learns(bias):
        b.accumulate(bias, t.sum_columns(dy))
    if b.learns(weight):
        b.accumulate(weight, t.gemm(dy.T, x))


@register("RNN")
class RNN(_Recurrent):
    """h = tanh(W x + U h + b) at each step, and a top of tanh(V h + c)."""

    state_names, gate_count = ("h",), 1

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        tops, param = super().setup(bottoms), self.spec.recurrent_param
        self.output_weight = self.add_parameter((self.width, self.width), param.weight_filler)
        self.output_bias = self.add_parameter((self.width,), param.bias_filler)
        return tops

    def cell(self, t: Trace, step: int, states: list[Tensor]) -> list[Tensor]:
        saved = t.saved[self]
        h = self.at(step, saved.hidden)
        t.kernel("tanh_curve", h.size, x=self.at(step, saved.gates), y=h)
        return [h]

    def cell_backward(self, t: Trace, step: int, dstates: list[Tensor], dgates: Tensor) -> list[Tensor]:
        t.kernel("tanh_curve", dgates.size, x=self.at(step, t.saved[self].hidden), dy=dstates[0], y=dgates)
        return []

    def output(self, t: Trace) -> Tensor:
        product = t.gemm(t.saved[self].hidden, self.output_weight.data.T, bias=self.output_bias.data)
        return apply_curve(t, "tanh_curve", product)

    def output_backward(self, t: Trace, b: Backward, doutput: Tensor) -> Tensor:
        dproduct = apply_curve(t, "tanh_curve", b.y, doutput)
        _learn(t, b, self.output_weight, self.output_bias, t.saved[self].hidden, dproduct)
        return t.gemm(dproduct, self.output_weight.data)


@register("LSTM")
class LSTM(_Recurrent):
    """Long short-term memory. The gates are in Caffe's order: input, forget, output, candidate."""

    state_names, gate_count = ("h", "c"), 4

    def cell(self, t: Trace, step: int, states: list[Tensor]) -> list[Tensor]:
        h, c = self.at(step, t.saved[self].hidden), t.like(states[1])
        t.kernel("lstm_cell_forward", h.shape, h=h, c_after=c, **self._cell_inputs(t, step))
        return [h, c]

    def cell_backward(self, t: Trace, step: int, dstates: list[Tensor], dgates: Tensor) -> list[Tensor]:
        (dh, dc_after), dc_before = dstates, t.like(dstates[1])
        gradients = {"dh": dh, "dc_after": dc_after, "dc_before": dc_before, "dgates": dgates}
        c_after = t.saved[self].history[step + 1][1]
        t.kernel("lstm_cell_backward", dh.shape, c_after=c_after, **gradients, **self._cell_inputs(t, step))
        return [dc_before]

    def _cell_inputs(self, t: Trace, step: int) -> dict[str, Tensor]:
        saved = t.saved[self]
        return {
            "gates": self.at(step, saved.gates),
            "continues": saved.continues.select(0, step),
            "c_before": saved.history[step][1],
        }


@register("LSTMUnit")
class LSTMUnit(Layer):
    """One step of an LSTM, for nets unrolled by hand: from c, the gates and `continues` to c and h."""

    bottom_count, top_count = 3, 2
    keeps_types = True

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        c, gates, continues = bottoms
        self.require(
            len(c) == 3 and c[0] == 1 and gates == (1, c[1], 4 * c[2]) and continues[:2] == c[:2],
            f"the bottoms must be (1, N, H), (1, N, 4 H) and (1, N), not {bottoms}",
        )
        return [c, c]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        saved = t.saved[self]
        names = ("c_before", "gates", "continues")
        saved.inputs = {name: t.cast(x, t.real) for name, x in zip(names, bottoms, strict=True)}
        c, h = (t.empty(bottoms[0].shape, t.real) for _ in range(2))
        t.kernel("lstm_cell_forward", c.shape[1:], c_after=c, h=h, **saved.inputs)
        return [c, h]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        saved = t.saved[self]
        dc_after, dh = (gradient or t.full(b.y.shape, 0, t.real) for gradient in b.gradients)
        dc_before, dgates = t.like(b.y), t.like(saved.inputs["gates"])
        gradients = {"dh": dh, "dc_after": dc_after, "dc_before": dc_before, "dgates": dgates}
        t.kernel("lstm_cell_backward", b.y.shape[1:], c_after=b.y, **gradients, **saved.inputs)
        return [dc_before, dgates]
