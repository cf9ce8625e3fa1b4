"""A face net and its solver, fitted to a data set."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path

from caffepy.errors import UserError
from caffepy.recipes.builder import TRAIN, Net, quoted
from caffepy.recipes.census import Census
from caffepy.recipes.choices import BACKBONES, MARGINS

_HEADING = "Written by caffepy new, and yours to edit."
_USUAL_BATCH = 128
_SMALLEST_BATCH = 4  # BatchNorm learns little from fewer.
_STEPS_BETWEEN_SNAPSHOTS = 1000  # at least, or a small data set would spend its time saving


def fitting_batch_size(samples: int, ranks: int, wanted: int | None) -> int:
    batch_size = wanted or max(_SMALLEST_BATCH, min(_USUAL_BATCH, samples // ranks))
    if batch_size < _SMALLEST_BATCH:
        raise UserError(
            f"--batch-size {batch_size} is too small for BatchNorm; give {_SMALLEST_BATCH} or more."
        )
    if ranks * batch_size > samples:
        raise UserError(
            f"{samples:,} samples do not fill a batch of {batch_size} on {ranks} rank(s); "
            "give more data, or lower --ranks or --batch-size."
        )
    return batch_size


@dataclass(frozen=True)
class Recipe:
    folder: Path
    census: Census
    backbone: str
    loss: str
    ranks: int
    batch_size: int  # for each rank
    epochs: int

    def net_text(self) -> str:
        net = Net(f"{self.backbone}_{self.loss}", _HEADING)
        net.lines += self._data_layer()
        embedding = BACKBONES[self.backbone].add_layers(net, "data")
        net.comment("Margin head, sharded over the ranks, with a row for each class in the data")
        net.margin_head(embedding, self.census.classes, MARGINS[self.loss])
        return net.text()

    def solver_text(self, net_path: Path) -> str:
        global_batch = self.ranks * self.batch_size
        epoch = self.census.samples // global_batch
        backbone = BACKBONES[self.backbone]
        rate = backbone.optimizer.rate_for(global_batch)
        warmup = backbone.warmup_share * self.epochs
        between_snapshots = epoch * min(self.epochs, ceil(_STEPS_BETWEEN_SNAPSHOTS / epoch))
        lines = [
            f"# {_HEADING}",
            f"# An epoch is about {epoch:,} step(s): {self.census.samples:,} samples, "
            f"on {self.ranks} rank(s) with a batch of {self.batch_size} each.",
            f"net: {quoted(str(net_path))}",
            "",
            f'type: "{backbone.optimizer.type}"',
            f"base_lr: {rate:.3g}  # for a global batch of {global_batch:,}",
            "momentum: 0.9",
            f"weight_decay: {backbone.weight_decay}",
            'lr_policy: "linear"',
            *([f"warmup_epochs: {warmup:g}"] if warmup else []),
            f"max_epochs: {self.epochs}",
            "clip_gradients: 5",
            'clip_exclude: "head"',
            "",
            f"display: {min(epoch, 100)}",
            f"average_loss: {min(epoch, 100)}",
            "# To score pairs of faces after each epoch:",
            f"# test_interval: {epoch}",
            '# verification { name: "lfw" pairs: "lfw.bin" blob: "embedding" }',
            "",
            f"snapshot: {between_snapshots}",
            "snapshot_keep: 3",
            f"snapshot_prefix: {quoted(str(self.folder / 'snapshots' / self.backbone))}",
        ]
        return "\n".join(lines) + "\n"

    def _data_layer(self) -> list[str]:
        """Wrapped here, since the builder might break a line inside the source's name."""
        colour = "force_color: true " * self.census.holds_files + "rgb: true " * (not self.census.is_grey)
        return [
            'layer { name: "data" type: "Data" top: "data" top: "label"',
            f"  {TRAIN}",
            f"  transform_param {{ {colour}mean_value: 127.5 std_value: 127.5 mirror: true }}",
            f"  data_param {{ batch_size: {self.batch_size} shuffle: true new_height: 112 new_width: 112",
            f"    source: {quoted(self.census.source)} }} }}",
        ]
