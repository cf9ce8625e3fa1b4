"""The backbones and losses that a recipe can have. The settings are those of arcface_torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from caffepy.recipes.backbones import IRESNET_BLOCKS, iresnet, mbf
from caffepy.recipes.builder import Net
from caffepy.recipes.transformers import VIT_SIZES, vit


@dataclass(frozen=True)
class Optimizer:
    type: str
    rate: float
    global_batch: int  # for which the rate is known to work
    batch_power: float  # The rate grows with this power of the global batch.

    def rate_for(self, global_batch: int) -> float:
        return float(self.rate * (global_batch / self.global_batch) ** self.batch_power)


SGD = Optimizer("TorchSGD", rate=0.1, global_batch=8 * 128, batch_power=1)
ADAMW = Optimizer("AdamW", rate=1e-3, global_batch=64 * 384, batch_power=0.5)


@dataclass(frozen=True)
class Photos:
    """How a backbone takes them: resized, with the channels in order, as (x - mean) / std."""

    size: tuple[int, ...] = (112, 112)
    channels: int | None = None  # A backbone that starts afresh takes any number.
    rgb: bool = True
    mean: tuple[float, ...] = (127.5,)
    std: tuple[float, ...] = (127.5,)


@dataclass(frozen=True)
class Backbone:
    add_layers: Callable[[Net, str], str]
    optimizer: Optimizer
    weight_decay: float
    epochs: int
    warmup_share: float = 0
    photos: Photos = field(default_factory=Photos)
    weights: Path | None = None  # to start from


BACKBONES = {
    **{
        f"iresnet{depth}": Backbone(partial(iresnet, depth=depth), SGD, weight_decay=5e-4, epochs=20)
        for depth in IRESNET_BLOCKS
    },
    "mbf": Backbone(mbf, SGD, weight_decay=1e-4, epochs=40),
    **{
        f"vit_{size}": Backbone(partial(vit, size=size), ADAMW, weight_decay=0.1, epochs=40, warmup_share=0.1)
        for size in VIT_SIZES
    },
}

MARGINS = {
    "arcface": "scale: 64 m2: 0.5 straight_through: true",
    "cosface": "scale: 64 m3: 0.4",
    "adaface": "kind: ADAFACE scale: 64 m2: 0.4",
    "curricularface": "kind: CURRICULAR scale: 64 m2: 0.5",
    "magface": "kind: MAGFACE scale: 64 m2: 0.45",
}
