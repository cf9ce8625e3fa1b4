"""RNN and LSTM, unrolled over time as they are traced. Both compute in the widest float type."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import ClassVar

from caffepy.layer_types.base import Backward, Layer
from caffepy.layer_types.curves import apply_curve
from caffepy.layer_types.registry import register
from caffepy.program import Role, Shape, Tensor, Trace
from caffepy.program.tape import Rule

# From the gradients of a step's states, writes that of its gates and gives those of the earlier ones but h.
CellBackward = Callable[[list[Tensor], Tensor], list[Tensor]]


class _Recurrent(Layer):
    """Bottoms: x (T, N, ...); `continues` (T, N), 0 where a sequence starts; optionally an input (N, ...)
    that all steps share; with `expose_hidden`, the states to start from, whose last values become tops."""

    bottom_count = range(2, 6)
    top_count = range(1, 4)
    keeps_types = True
    state_names: ClassVar[tuple[str, ...]]  # "h" comes first
    gate_count: ClassVar[int]

    def cell(
        self, t: Trace, gates: Tensor, continues: Tensor, before: list[Tensor], after: list[Tensor]
    ) -> CellBackward:
        """Writes the states after one step."""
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
        x, continues, *others = (t.cast(bottom, t.real) for bottom in bottoms)
        x = t.reshape(x, (self.steps * self.streams, self.input_weight.shape[1]))
        gates = t.gemm(x, self.input_weight.data.T, bias=self.bias.data).split(0, (self.steps, self.streams))
        if self.static_weight:
            static = t.reshape(others.pop(0), (self.streams, self.static_weight.shape[1]))
            gates = t.add(gates, t.gemm(static, self.static_weight.data.T).broadcast(gates.shape, 1))
        first = [state.view(self.streams, self.width) for state in others] or [
            t.combine(1, state.narrow(0, t.first_index(self.streams), self.streams))
            for state in self.state.values()
        ]
        results, last = self._unroll(t, gates, continues, first)
        for state, carried in zip(last, self.state.values(), strict=False):
            everyones = t.all_gather(state) if t.replicas > 1 else state
            t.copy(everyones, carried.narrow(0, 0, everyones.shape[0]))
        exposed = [] if self.state else [state.view(1, *state.shape) for state in last]
        return [results.narrow(0, 0, self.steps), *exposed]

    def _unroll(
        self, t: Trace, gates: Tensor, continues: Tensor, first: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Each step's h and then any other exposed states, as one tensor; and the last states.

        It has one rule for all steps, so that the gradient of the weights is one product."""
        steps, weight = self.steps, self.hidden_weight.data
        exposed = range(steps, steps if self.state else steps + len(first) - 1)
        results = t.empty((exposed.stop, self.streams, self.width), t.real)
        recalled, states, cells = t.empty((steps, self.streams, self.width), t.real), first, []
        with t.taping(None):
            for step in range(steps):
                own_gates, own_continues = gates.select(0, step), continues.select(0, step)
                h = t.scale_rows(states[0], own_continues, out=recalled.select(0, step))
                t.gemm(h, weight.T, addend=own_gates, out=own_gates)
                kept = [results.select(0, place) for place in exposed if step == steps - 1]
                before, states = states, [results.select(0, step), *(kept or map(t.like, states[1:]))]
                cells.append(self.cell(t, own_gates, own_continues, before, states))

        @cache
        def gradients(dresults: Tensor) -> list[Tensor]:
            """Of the gates, and of the first states."""
            dgates, dh = t.like(gates), dresults.select(0, steps - 1)
            dothers = [dresults.select(0, place) for place in exposed] or [
                t.fill(t.like(x)) for x in first[1:]
            ]
            for step in reversed(range(steps)):
                dothers = cells[step]([dh, *dothers], dgates.select(0, step))
                earlier = dresults.select(0, step - 1) if step else None
                dh = t.scale_rows(t.gemm(dgates.select(0, step), weight), continues.select(0, step), earlier)
            return [dgates, dh, *dothers]

        def part(index: int) -> Rule:
            return lambda dresults: gradients(dresults)[index]

        t.derive(
            results,
            (weight, lambda dresults: t.gemm(t.rows(gradients(dresults)[0], 2).T, t.rows(recalled, 2))),
            *((x, part(index)) for index, x in enumerate([gates, *first])),
        )
        return results, states


@register("RNN")
class RNN(_Recurrent):
    """h = tanh(W x + U h + b) at each step, and a top of tanh(V h + c)."""

    state_names, gate_count = ("h",), 1

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        tops, param = super().setup(bottoms), self.spec.recurrent_param
        self.output_weight = self.add_parameter((self.width, self.width), param.weight_filler)
        self.output_bias = self.add_parameter((self.width,), param.bias_filler)
        return tops

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        hidden, *exposed = super().forward(t, bottoms)
        product = t.gemm(hidden, self.output_weight.data.T, bias=self.output_bias.data)
        return [apply_curve(t, "tanh_curve", product), *exposed]

    def cell(
        self, t: Trace, gates: Tensor, continues: Tensor, before: list[Tensor], after: list[Tensor]
    ) -> CellBackward:
        def backward(dstates: list[Tensor], dgates: Tensor) -> list[Tensor]:
            t.kernel("tanh_curve", gates.size, x=after[0], dy=dstates[0], y=dgates)
            return []

        t.kernel("tanh_curve", gates.size, x=gates, y=after[0])
        return backward


@register("LSTM")
class LSTM(_Recurrent):
    """Long short-term memory. The gates are in Caffe's order: input, forget, output, candidate."""

    state_names, gate_count = ("h", "c"), 4

    def cell(
        self, t: Trace, gates: Tensor, continues: Tensor, before: list[Tensor], after: list[Tensor]
    ) -> CellBackward:
        return _lstm_cell(t, gates, continues, before[1], *after)


def _lstm_cell(
    t: Trace, gates: Tensor, continues: Tensor, c_before: Tensor, h: Tensor, c: Tensor
) -> CellBackward:
    operands = {"gates": gates, "continues": continues, "c_before": c_before, "c_after": c}

    def backward(dstates: list[Tensor], dgates: Tensor) -> list[Tensor]:
        gradients = {"dh": dstates[0], "dc_after": dstates[1], "dc_before": t.like(c), "dgates": dgates}
        t.kernel("lstm_cell_backward", c.shape[-2:], **gradients, **operands)
        return [gradients["dc_before"]]

    t.kernel("lstm_cell_forward", c.shape[-2:], h=h, **operands)
    return backward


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
        c_before, gates, continues = (t.cast(x, t.real) for x in bottoms)
        c, h = t.like(c_before), t.like(c_before)
        t.saved[self].backward = _lstm_cell(t, gates, continues, c_before, h, c)
        return [c, h]

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        dc, dh = (gradient or t.full(b.y.shape, 0, t.real) for gradient in b.gradients)
        dgates = t.empty(b.bottoms[1].shape, t.real)
        return [*t.saved[self].backward([dh, dc], dgates), dgates]
