"""The backward pass of a layer that has none of its own, from the tape of its forward pass."""

from caffepy.layer_types import Backward, Layer
from caffepy.layer_types.affine import AffineLayer
from caffepy.program import Tensor, Trace
from caffepy.program.backpropagation import backpropagate
from caffepy.program.tape import NoDerivative, Tape


def is_derived(layer: Layer) -> bool:
    inherited = type(layer).backward
    has_none = inherited is Layer.backward or (inherited is AffineLayer.backward and not layer.as_affine())
    return has_none and layer.differentiable is not False


class DerivedLayer:
    """Stands in for the layer during one trace."""

    def __init__(self, layer: Layer) -> None:
        self._layer, self._tape = layer, Tape()
        # In release 0.1.0 a layer with no backward passed no gradient, and a user's may count on that.
        self._is_undecided = layer.differentiable is None and not type(layer).__module__.startswith(
            "caffepy."
        )

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        self._bottoms = [x.tagged(index + 1) for index, x in enumerate(bottoms)]
        with t.taping(self._tape):
            self._tops = list(self._layer.forward(t, list(self._bottoms)))
        return self._tops

    def backward(self, t: Trace, b: Backward) -> list[Tensor | None]:
        layer = self._layer
        if self._is_undecided and all(self._tape.origin(top) in self._bottoms for top in self._tops):
            return []  # It changes no value, so its purpose is to stop the gradient.
        owners = (each.owner for each in layer.parameters if b.learns(each))
        learned = list({each.data.buffer: each for each in owners}.values())
        wanted = [x for x, is_wanted in zip(self._bottoms, b.wanted, strict=True) if is_wanted]
        seeds = [(y, dy) for y, dy in zip(self._tops, b.gradients, strict=True) if dy]
        try:
            found = backpropagate(t, self._tape, seeds, [*(each.data for each in learned), *wanted])
        except NoDerivative as obstacle:
            self._report(str(obstacle))
            return []
        if self._is_undecided and any(found):
            layer.warn(
                f"{layer.spec.type} has no backward, so its gradient is derived from its forward, where "
                "release 0.1.0 passed none; in its class, set `differentiable = True` to confirm that, "
                "or False to pass none"
            )
        gradients = iter(found)
        for parameter in learned:
            if gradient := next(gradients):
                b.accumulate(parameter, gradient)
        return [next(gradients) if is_wanted else None for is_wanted in b.wanted]

    def _report(self, obstacle: str) -> None:
        layer = self._layer
        problem = f"{layer.spec.type} has no backward, and none can be derived, as {obstacle}"
        remedy = "write `backward`, or set `differentiable = False` in its class"
        if not self._is_undecided:
            raise layer.error(f"{problem}; {remedy}")
        layer.warn(f"{problem}. It passes no gradient at all; {remedy}")
