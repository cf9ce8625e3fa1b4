"""Training a transformer on some of each sample's tokens."""

from dataclasses import dataclass

from caffepy.layer_types.base import Layer
from caffepy.layer_types.registry import register
from caffepy.program import Shape, Tensor, Trace, dtypes


@register("DropTokens")
class DropTokens(Layer):
    """In training, leaves out a share of each sample's tokens. The second top is for RestoreTokens."""

    top_count = 2

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        self.require(len(bottoms[0]) == 3, f"the bottom {bottoms[0]} must be (samples, tokens, channels)")
        samples, tokens, channels = bottoms[0]
        ratio = self.spec.dropout_param.dropout_ratio
        self.require(0 <= ratio < 1, f"dropout_ratio must be at least 0 and below 1, not {ratio:g}")
        # Rounded first, so that the error of a float costs no token.
        kept = int(round(tokens * (1 - ratio), 3))
        self.require(kept, f"dropout_ratio {ratio:g} keeps none of {tokens} tokens; lower it")
        self.kept = kept if self.training else tokens
        return [(samples, self.kept, channels), (samples, tokens)]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x = bottoms[0]
        places = t.empty(x.shape[:2], dtypes.INT32)
        if self.kept == x.shape[1]:
            return [x, t.fill(places, 0)]
        random, first = t.random(f"tokens {self.name} {self.spec.top[0]}"), t.first_index(places.size)
        t.kernel(
            "draw_token_places", places.shape, places=places, kept=self.kept, first_index=first, **random
        )
        mask = _Mask(places, self.kept)
        return [t.derive(mask.gather(t, x), (x, lambda dy: mask.spread(t, dy))), places]


@register("RestoreTokens")
class RestoreTokens(Layer):
    """Puts the tokens that DropTokens kept back in their places, and one learned token in the gaps."""

    bottom_count = 2
    label_bottoms = (1,)

    def setup(self, bottoms: list[Shape]) -> list[Shape]:
        shape, name = bottoms[0], self.spec.bottom[1]
        writer = next((each for each in reversed(self.context.earlier) if name in each.spec.top), None)
        if not (isinstance(writer, DropTokens) and name == writer.spec.top[1]):
            raise self.error(f"'{name}' must be the second top of a DropTokens layer")
        samples, tokens = bottoms[1]
        self.require(
            len(shape) == 3 and shape[:2] == (samples, writer.kept),
            f"the first bottom is {shape}, but '{writer.name}' kept {samples} x {writer.kept} tokens",
        )
        self.token = self.add_parameter((shape[2],), self.spec.bias_param.filler)
        return [(samples, tokens, shape[2])]

    def forward(self, t: Trace, bottoms: list[Tensor]) -> list[Tensor]:
        x, places = bottoms
        if x.shape[1] == places.shape[1]:
            return [x]
        mask, token = _Mask(places, x.shape[1]), self.token.data

        def token_gradient(dy: Tensor) -> Tensor:
            in_gaps = t.empty((places.size, token.size), dy.dtype)
            t.kernel("zero_kept_tokens", in_gaps.shape, x=dy, places=places, y=in_gaps)
            return t.sum_columns(in_gaps)

        y = mask.spread(t, x, token)
        return [t.derive(y, (token, token_gradient), (x, lambda dy: mask.gather(t, dy)))]


@dataclass(frozen=True)
class _Mask:
    places: Tensor
    kept: int

    def gather(self, t: Trace, x: Tensor) -> Tensor:
        return self._move(t, "gather_kept_tokens", x, self.kept)

    def spread(self, t: Trace, x: Tensor, gap: Tensor | None = None) -> Tensor:
        return self._move(t, "spread_kept_tokens", x, self.places.shape[1], gap=gap)

    def _move(self, t: Trace, kernel: str, x: Tensor, count: int, **more: Tensor | None) -> Tensor:
        (samples, tokens), channels = self.places.shape, x.shape[2]
        y = t.empty((samples, count, channels), x.dtype)
        extent = (samples * tokens, channels)
        t.kernel(kernel, extent, x=x, y=y, places=self.places, tokens=tokens, kept=self.kept, **more)
        return y
