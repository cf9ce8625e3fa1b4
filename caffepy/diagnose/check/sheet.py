"""A picture of samples as the net sees them."""

import math
from collections.abc import Iterator

import numpy as np

from caffepy.diagnose.findings.subject import BlobReader, Subject
from caffepy.errors import UserError
from caffepy.graph import Graph, Node, Value
from caffepy.report.figures import figure

_MOST_SAMPLES, _COLUMNS = 32, 8
_INCHES = 1.3  # of a sample


class Sheet:
    """Of what the first layer with weights reads, and so after any augmentation."""

    def __init__(self, subject: Subject, graph: Graph) -> None:
        self._shown = _first_input(graph)
        rows = self._shown.shape[:1]
        labels = (value for node, value in subject.labels if node in graph.nodes and value is not self._shown)
        self._labels = next((value for value in labels if value.shape[:1] == rows), None)
        self._is_rgb = any(node.layer.spec.transform_param.rgb for node in _makers(subject, self._shown))
        self._samples: list[np.ndarray] = []
        self._sample_labels: list[np.ndarray] = []

    @property
    def values(self) -> list[Value]:
        return [self._shown, *filter(None, [self._labels])]

    def add(self, read: BlobReader) -> None:
        for kept, value in zip((self._samples, self._sample_labels), self.values, strict=False):
            if (batch := read(value)) is not None:
                kept.extend(batch[: _MOST_SAMPLES - len(kept)].copy())

    def draw(self, path: str) -> None:
        """A label stands above its sample, and a mask below it."""
        if not self._samples:
            return
        values = np.concatenate([sample.ravel() for sample in self._samples]).astype(np.float64)
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        low, high = finite.min(), finite.max()
        has_masks = any(sum(size > 1 for size in each.shape) > 1 for each in self._sample_labels)
        panels = 1 + has_masks
        rows = math.ceil(len(self._samples) / _COLUMNS) * panels
        with figure(path, _COLUMNS * _INCHES, rows * (_INCHES + 0.2) + 0.4) as picture:
            picture.suptitle(
                f"'{self._shown.name}' {self._samples[0].shape}: from {low:.3g} (black) to {high:.3g} "
                f"(white), mean {finite.mean():.3g}, deviation {finite.std():.3g}"
            )
            for index, sample in enumerate(self._samples):
                place = index // _COLUMNS * _COLUMNS * panels + index % _COLUMNS + 1
                axes = picture.add_subplot(rows, _COLUMNS, place, xticks=[], yticks=[])
                shades = np.nan_to_num((sample - low) / (high - low or 1)).clip(0, 1)
                axes.imshow(self._as_image(shades), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
                for label in self._sample_labels[index : index + 1]:
                    if has_masks:
                        below = picture.add_subplot(rows, _COLUMNS, place + _COLUMNS, xticks=[], yticks=[])
                        mask = label.reshape(-1, label.shape[-1]) % 20
                        below.imshow(mask, cmap="tab20", vmin=0, vmax=19, interpolation="nearest")
                    else:
                        axes.set_title(
                            " ".join(f"{each:.10g}" for each in label.ravel()[:4]), fontsize="small"
                        )

    def _as_image(self, sample: np.ndarray) -> np.ndarray:
        """Three channels are colours. Others lie side by side in grey, and a vector is folded to a square."""
        if sum(size > 1 for size in sample.shape) <= 1:
            width = math.ceil(math.sqrt(sample.size))
            padded = np.pad(sample.ravel(), (0, -sample.size % width), constant_values=np.nan)
            return padded.reshape(-1, width)
        planes = sample.reshape(-1, *sample.shape[-2:])
        if len(planes) == 3:
            return (planes if self._is_rgb else planes[::-1]).transpose(1, 2, 0)
        return np.hstack(list(planes[:4]))


def _first_input(graph: Graph) -> Value:
    read = [node.bottoms[0] for node in graph.nodes if node.layer.parameters and node.bottoms]
    given = [top for node in graph.nodes if node.layer.is_source(node.layer.spec) for top in node.tops]
    # Behind a Flatten or a Teacher, the images are no longer to be seen.
    images = [value for value in (*read[:1], *given[:1]) if len(value.shape) == 4]
    for value in (*images, *read[:1], *given[:1]):
        if value.shape and all(value.shape):
            return value
    raise UserError("--picture: the train net takes in no samples that could be drawn; leave it out")


def _makers(subject: Subject, value: Value) -> Iterator[Node]:
    """The node that writes a value, and so on back through their first bottoms."""
    node = subject.writer[value]
    yield node
    if node.bottoms:
        yield from _makers(subject, node.bottoms[0])
