"""The learning rate at each iteration."""

import math
from typing import NoReturn

from caffepy.errors import UserError, suggest
from caffepy.schema import pb, where
from caffepy.solver.plateau import Plateau

_POLICIES = (
    *("fixed", "step", "multistep", "exp", "exp10", "inv", "poly", "sigmoid", "cosine", "linear"),
    "plateau",
)
_NEEDS = {
    "step": ("stepsize", "gamma"),
    "multistep": ("gamma",),
    "plateau": ("gamma",),
    "exp": ("gamma",),
    "exp10": ("stepsize",),
    "poly": ("max_iter",),
    "cosine": ("max_iter",),
    "linear": ("max_iter",),
}


class RateSchedule:
    def __init__(self, param: pb.SolverParameter) -> None:
        self.param = param
        self.plateau = Plateau(param)
        _check(param)

    def rate(self, iteration: int, *, drops_now: bool = False) -> float:
        """`drops_now` counts a drop of which the plateau policy has yet to hear."""
        param = self.param
        rate = param.base_lr * self._factor(iteration) * (param.gamma if drops_now else 1)
        if iteration >= param.warmup_iter:
            return rate
        return param.warmup_start_lr + (rate - param.warmup_start_lr) * iteration / param.warmup_iter

    def steps_passed(self, iteration: int) -> int:
        """How many times the rate has dropped, this iteration included. For "plateau", how many so far."""
        param = self.param
        if param.lr_policy == "plateau":
            return self.plateau.drops
        if param.lr_policy == "step":
            return max(iteration, 0) // param.stepsize
        passed_at, count = -1, 0
        for value in param.stepvalue if param.lr_policy == "multistep" else ():
            passed_at = max(value, passed_at + 1)  # As in Caffe, an iteration passes one at most.
            count += passed_at <= iteration
        return count

    def _factor(self, iteration: int) -> float:
        param = self.param
        match param.lr_policy:
            case "step" | "multistep" | "plateau":
                return _power(param.gamma, self.steps_passed(iteration))
            case "exp":
                return _power(param.gamma, iteration)
            case "exp10":
                return _power(10, -iteration / param.stepsize)
            case "inv":
                return _power(1 + param.gamma * iteration, -param.power)
            case "poly":
                return _power(max(0.0, 1 - iteration / max(1, param.max_iter)), param.power)
            case "sigmoid":
                return 1 / (1 + _power(math.e, -param.gamma * (iteration - param.stepsize)))
            case "cosine":
                return (1 + math.cos(math.pi * self._progress(iteration))) / 2
            case "linear":
                return 1 - self._progress(iteration)
        return 1.0

    def _progress(self, iteration: int) -> float:
        """From 0 at the end of the warm-up to 1 at `max_iter`."""
        param = self.param
        share = (iteration - param.warmup_iter) / max(1, param.max_iter - param.warmup_iter)
        return min(max(share, 0.0), 1.0)


def _power(base: float, exponent: float) -> float:
    """Overflows to infinity, as C does."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return math.inf


def _check(param: pb.SolverParameter) -> None:
    def refuse(field: str, message: str) -> NoReturn:
        raise UserError(f"{where(param, field) or 'solver'}: {message}")

    policy = param.lr_policy
    if policy not in _POLICIES:
        problem = f"lr_policy '{policy}' is unknown" if policy else "lr_policy is not set"
        refuse("lr_policy", f"{problem}; choose one of {', '.join(_POLICIES)}.{suggest(policy, _POLICIES)}")
    for field in _NEEDS.get(policy, ()):
        if field == "max_iter" and param.max_epochs > 0:
            continue
        if not (value := getattr(param, field)) > 0:
            refuse(field, f"lr_policy '{policy}' needs {field} above 0, but it is {value:g}")
    if policy == "inv" and param.gamma < 0:
        refuse("gamma", f"lr_policy 'inv' needs a gamma of 0 or more, but it is {param.gamma:g}")
    if policy == "plateau" and min(param.plateau_winsize, default=0) < 1:
        refuse("plateau_winsize", "lr_policy 'plateau' needs a plateau_winsize above 0 for each drop")
    if param.warmup_iter < 0:
        refuse("warmup_iter", f"warmup_iter is {param.warmup_iter}; it cannot be negative")
