"""Initial values. Each element depends on its index alone, so a rank can fill just its own rows."""

from math import ceil, prod, sqrt

import numpy as np

from caffepy.errors import UserError, suggest
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb

_TYPES = (
    "constant",
    "uniform",
    "gaussian",
    "xavier",
    "msra",
    "positive_unitball",
    "gaussian_unitball",
    "bilinear",
)


def check_filler(filler: pb.FillerParameter, shape: Shape) -> None:
    if filler.type not in _TYPES:
        remedy = suggest(filler.type, _TYPES) or f" Choose from {', '.join(_TYPES)}."
        raise UserError(f"unknown filler type '{filler.type}'.{remedy}")
    if filler.sparse != -1 and (filler.type != "gaussian" or filler.sparse < 0):
        raise UserError("only a gaussian filler takes `sparse`, and it must not be negative")
    if filler.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise UserError(f"a bilinear filler needs four axes and a square kernel, not {shape}")


def fill(
    t: Trace,
    filler: pb.FillerParameter,
    y: Tensor,
    whole: Shape,
    first_row: int,
    purpose: str,
    *,
    every_pass: bool = False,
) -> Tensor:
    """Fills `y`, which holds the rows from `first_row` of a blob of shape `whole`."""
    if filler.type == "constant":
        return t.fill(y, filler.value)
    if filler.type == "bilinear":
        return t.copy(t.constant(_bilinear(whole[3]).astype(y.dtype)).broadcast(y.shape, 2), y)
    ordered = y if y.is_row_major else t.empty(y.shape, y.dtype, row_major=True)
    kernel, distribution = _distribution(filler, whole)
    row = prod(whole[1:])
    random = t.random(purpose, every_pass=every_pass)
    t.kernel(kernel, y.size, y=ordered, first_index=first_row * row, **distribution, **random)
    if filler.type.endswith("unitball"):
        t.kernel(
            "normalize_filled_rows", (y.size // row, row), y=ordered, euclidean=kernel == "fill_gaussian"
        )
    return y if ordered is y else t.copy(ordered, y)


def _distribution(filler: pb.FillerParameter, shape: Shape) -> tuple[str, dict[str, float]]:
    rows, columns = (*shape, 1, 1)[:2]
    fan_in, fan_out = prod(shape) / max(rows, 1), prod(shape) / max(columns, 1)
    fan = max(1, (fan_in, fan_out, (fan_in + fan_out) / 2)[filler.variance_norm])
    match filler.type:
        case "uniform":
            return "fill_uniform", {"low": filler.min, "high": filler.max}
        case "positive_unitball":
            return "fill_uniform", {"low": 0, "high": 1}
        case "xavier":
            return "fill_uniform", {"low": -sqrt(3 / fan), "high": sqrt(3 / fan)}
        case "msra":
            return "fill_gaussian", {"deviation": sqrt(2 / fan), "density": 1}
    density = filler.sparse / rows if filler.sparse >= 0 else 1
    return "fill_gaussian", {"mean": filler.mean, "deviation": filler.std, "density": density}


def _bilinear(size: int) -> np.ndarray:
    factor = ceil(size / 2)
    ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / factor
    return np.outer(ramp, ramp)
