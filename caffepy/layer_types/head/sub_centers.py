"""Classes with several rows of weights, of which each sample takes the nearest."""

from dataclasses import dataclass

from caffepy.program import Tensor, Trace, dtypes

MOST_SUB_CENTERS = 256  # a byte says which was the nearest


@dataclass(frozen=True)
class Nearest:
    logits: Tensor  # samples x classes
    places: Tensor | None  # of each logit's row within its class, if there is a choice


@dataclass(frozen=True)
class SubCenters:
    """Row k of class c is row c * count + k of the weights. With a count of 1, no op is recorded."""

    count: int

    def rows_of(self, t: Trace, classes: Tensor) -> Tensor:
        if self.count == 1:
            return classes
        rows = t.empty((classes.size * self.count,), dtypes.INT32)
        t.kernel("sub_center_rows", rows.size, classes=classes, indices=rows, sub_centers=self.count)
        return rows

    def nearest(self, t: Trace, products: Tensor) -> Nearest:
        """`products` is samples x rows."""
        if self.count == 1:
            return Nearest(products, None)
        shape = (products.shape[0], products.shape[1] // self.count)
        logits, places = t.empty(shape, t.real), t.empty(shape, dtypes.UINT8)
        results = {"logits": logits, "nearest": places}
        t.kernel("nearest_sub_center", logits.size, products=products, sub_centers=self.count, **results)
        return Nearest(logits, places)

    def backward(self, t: Trace, nearest: Nearest, dz: Tensor) -> Tensor:
        """The gradient of the products, from that of the logits."""
        if not nearest.places:
            return dz
        gradient = t.empty((dz.shape[0], dz.shape[1] * self.count), dz.dtype)
        operands = {"dz": dz, "nearest": nearest.places, "gradient": gradient}
        t.kernel("nearest_sub_center_backward", dz.size, sub_centers=self.count, **operands)
        return gradient
