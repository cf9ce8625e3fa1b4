"""Finds the work after a convolution that cuDNN could do in the same launch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from caffepy.devices.base import Address
from caffepy.devices.cuda.problems import Action
from caffepy.program import Tensor
from caffepy.program.ops import Conv, Direction, Kernel, Op

# What cuDNN can do of affine_forward. With any other argument, that kernel is left alone.
_BEFORE_ACTIVATION = {"a": Action.SCALE, "b": Action.SHIFT, "residual": Action.ADD}
_AFFINE_ARGUMENTS = {*_BEFORE_ACTIVATION, "rows", "cols", "x", "y", "activated", "leak", "slope", "addend"}

_Part = tuple[Action, Tensor | None]


@dataclass(frozen=True)
class Epilogue:
    conv: Conv
    follower: Kernel | None  # the op after the convolution, if this does its work too
    parts: list[_Part]  # each action with its operand; those of SUM are the device's to give

    @property
    def ops(self) -> list[Op]:
        return [self.conv, self.follower] if self.follower else [self.conv]

    @property
    def actions(self) -> tuple[Action, ...]:
        return tuple(action for action, _ in self.parts)

    @property
    def leak(self) -> float:
        return float(self.follower.arguments.get("leak", 0)) if self.follower else 0

    @property
    def operands(self) -> list[Tensor]:
        return [self.conv.x, self.conv.w, *(tensor for _, tensor in self.parts if tensor)]

    @property
    def stored(self) -> list[Tensor]:
        return [tensor for action, tensor in self.parts if tensor and action is Action.STORE]


def epilogues(conv: Conv, following: Op | None, address: Address, *, sums: bool) -> Iterator[Epilogue]:
    """The longest first. With `sums`, one may take a BatchNorm's statistics."""
    if conv.direction != Direction.FORWARD:
        return
    terms = _given((Action.ADD, conv.addend), (Action.SHIFT, conv.bias))
    store: _Part = (Action.STORE, conv.y)
    found = []
    if isinstance(following, Kernel) and _reads_channels_of(following, conv):
        # cuDNN sums in float32 from zero, where a bias could make the mean swamp the variance.
        if following.name == "batch_moments" and sums and not terms:
            found.append(Epilogue(conv, following, [store, (Action.SUM, None)]))
        elif following.name == "affine_forward" and (affine := _affine_parts(following)):
            result = following.arguments["y"]
            is_overwritten = address(result) == address(conv.y)
            before = terms if is_overwritten else [*terms, store]
            found.append(Epilogue(conv, following, [*before, *affine, (Action.STORE, result)]))
    if terms:
        found.append(Epilogue(conv, None, [*terms, store]))
    yield from (epilogue for epilogue in found if _writes_apart(epilogue, address))


def _reads_channels_of(kernel: Kernel, conv: Conv) -> bool:
    """Whether its `x` is the convolution's y, a row to a pixel and a column to a channel."""
    x, y = kernel.arguments.get("x"), conv.y
    if not isinstance(x, Tensor) or kernel.aside != conv.aside:
        return False
    is_y = x.buffer is y.buffer and (x.dtype, x.offset) == (y.dtype, y.offset)
    extent = (kernel.arguments.get("rows"), kernel.arguments.get("cols"))
    reads_once = sum(each.buffer is y.buffer for each in kernel.reads) == 1
    return is_y and reads_once and extent == (y.size // y.shape[1], y.shape[1])


def _affine_parts(kernel: Kernel) -> list[_Part]:
    given = kernel.arguments
    if not given.keys() <= _AFFINE_ARGUMENTS:
        return []
    parts = _given(*((action, given.get(name)) for name, action in _BEFORE_ACTIVATION.items()))
    if given.get("activated"):
        parts.append((Action.PRELU, given["slope"]) if "slope" in given else (Action.RELU, None))
    return parts + _given((Action.ADD, given.get("addend")))


def _given(*parts: _Part) -> list[_Part]:
    return [(action, tensor) for action, tensor in parts if tensor]


def _writes_apart(epilogue: Epilogue, address: Address) -> bool:
    """The planner saw two ops, so it may have put the second one's result on the first one's input."""

    def overlap(a: Tensor, b: Tensor) -> bool:
        return address(a) < address(b) + b.nbytes and address(b) < address(a) + a.nbytes

    stored = {id(tensor) for tensor in epilogue.stored}
    pairs = combinations(epilogue.operands, 2)
    return not any(overlap(a, b) for a, b in pairs if id(a) in stored or id(b) in stored)
