"""A face net and its solver, fitted to a data set."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path

from caffepy.errors import UserError
from caffepy.recipes.builder import TRAIN, Net, quoted
from caffepy.recipes.census import Census
from caffepy.recipes.choices import MARGINS, Backbone
from caffepy.schema.wrapping import filled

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
    name: str  # the backbone's
    backbone: Backbone
    loss: str
    ranks: int
    batch_size: int  # for each rank
    epochs: int

    def net_text(self) -> str:
        net = Net(f"{self.name}_{self.loss}", _HEADING)
        net.lines += self._data_layer()
        embedding = self.backbone.add_layers(net, "data")
        net.comment("Margin head, sharded over the ranks, with a row for each class in the data")
        net.margin_head(embedding, self.census.classes, MARGINS[self.loss])
        return net.text()

    def solver_text(self, net_path: Path) -> str:
        global_batch = self.ranks * self.batch_size
        epoch = self.census.samples // global_batch
        backbone = self.backbone
        rate = backbone.optimizer.rate_for(global_batch)
        warmup = backbone.warmup_share * self.epochs
        between_snapshots = epoch * min(self.epochs, ceil(_STEPS_BETWEEN_SNAPSHOTS / epoch))
        lines = [
            f"# {_HEADING}",
            f"# An epoch is about {epoch:,} step(s): {self.census.samples:,} samples, "
            f"on {self.ranks} rank(s) with a batch of {self.batch_size} each.",
            f"net: {quoted(str(net_path))}",
            *([f"weights: {quoted(str(backbone.weights))}"] if backbone.weights else []),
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
            f"snapshot_prefix: {quoted(str(self.folder / 'snapshots' / self.name))}",
        ]
        return "\n".join(lines) + "\n"

    def _data_layer(self) -> list[str]:
        """Wrapped here, since the builder might break a line inside the source's name."""
        photos = self.backbone.photos
        height, width = photos.size
        transform = [*self._colour_fields(), f"mean_value: {_numbers(photos.mean)}"]
        transform += [f"std_value: {_numbers(photos.std)}", "mirror: true"]
        batch = f"batch_size: {self.batch_size} shuffle: true new_height: {height} new_width: {width}"
        return [
            'layer { name: "data" type: "Data" top: "data" top: "label"',
            f"  {TRAIN}",
            *filled(["  transform_param {", *transform, "}"], indent="    "),
            f"  data_param {{ {batch}",
            *([f"    label_offset: {_numbers(offsets)}"] if (offsets := self.census.label_offsets) else []),
            f"    source: {quoted(self.census.source)} }} }}",
        ]

    def _colour_fields(self) -> list[str]:
        photos, stored = self.backbone.photos, 1 if self.census.is_grey else 3
        channels = photos.channels or stored
        fields = ["rgb: true"] if photos.rgb and channels == 3 else []
        if self.census.holds_files:
            return ["force_color: true" if channels == 3 else "force_gray: true", *fields]
        if channels != stored:
            raise UserError(
                f"{self.census.source}: its photos have {stored} channel(s), and the backbone takes "
                f"{channels}; run convert_imageset again, {'with' if channels == 1 else 'without'} --gray."
            )
        return fields


def _numbers(values: tuple[float, ...]) -> str:
    return str(values[0] if len(values) == 1 else list(values))
