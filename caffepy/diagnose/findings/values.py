"""Values that are rounded, blended or converted so that they mean something else."""

from collections.abc import Iterator

import numpy as np

from caffepy.data import images
from caffepy.diagnose.findings.finding import Finding, about_layer
from caffepy.diagnose.findings.subject import Subject
from caffepy.graph import Node, Value
from caffepy.graph.gradients import learning_values
from caffepy.layer_types.data.images import SampleLayer

_LAST_EXACT_FLOAT = 2**24


def changed_labels(subject: Subject) -> Iterator[Finding]:
    """Labels and masks that pass through what is meant for images, or that are not whole numbers."""
    for node, labels in subject.labels:
        blurs = list(_blurring(subject, node, labels))
        yield from blurs
        values = None if blurs else subject.sample_values(labels)
        if values is None or values.dtype.kind != "f":
            continue
        if (fractions := values[np.isfinite(values) & (values != np.trunc(values))]).size:
            yield about_layer(
                node.layer,
                f"'{labels.name}' holds {fractions[0]:g}, which it cuts to the label {int(fractions[0])}; "
                "give whole numbers, or choose a loss that takes fractions",
            )
        elif values.dtype == np.float32 and (values > _LAST_EXACT_FLOAT).any():
            yield about_layer(
                node.layer,
                f"'{labels.name}' arrives as 32-bit floats, which round labels above {_LAST_EXACT_FLOAT:,}; "
                "read them from a source that holds integers",
            )


def _blurring(subject: Subject, reader: Node, labels: Value) -> Iterator[Finding]:
    use = f"layer '{reader.layer.name}' takes as labels"
    for node, top in subject.origins(labels):
        layer = node.layer
        if layer.interpolates and node.tops[top] not in learning_values(subject.graph_of(node)):
            remedy = "resize them beforehand, by nearest neighbour"
            yield about_layer(layer, f"it blends neighbouring values of what {use}; {remedy}")
        if isinstance(layer, SampleLayer) and top == 0 and (problem := _changes_to_masks(layer)):
            change, remedy = problem
            yield about_layer(layer, f"{change} the values that {use}; {remedy}")


def _changes_to_masks(layer: SampleLayer) -> tuple[str, str] | None:
    transform = layer.spec.transform_param
    if transform.scale != 1 or transform.mean_file or any(transform.mean_value) or transform.std_value:
        unchanged = layer.has_source and _are_whole(layer.preview(0))  # as when 0 and 255 become 0 and 1
        if not unchanged:
            return "transform_param shifts or scales", "remove its mean and scale"
    if not layer.has_source:
        return None
    files = [content for content in layer.first_contents() if isinstance(content, bytes)]
    as_stored = (images.decode(each) if isinstance(each, bytes) else each for each in layer.first_contents())
    if (size := layer.loader.form.decoding.size) and any(each.shape[:2] != size for each in as_stored):
        return "resizing blends", "resize the masks beforehand, by nearest neighbour"
    if any(map(images.has_palette, files)):
        return "the colours of a palette replace", "save the masks as grey images"
    if layer.loader.form.image.shape[2] == 1 and any(
        np.ptp(images.decode(file), axis=2).any() for file in files
    ):
        return "their colours, turned to grey, become", "save the masks with the class as the grey value"
    if any(images.suffix_of(file) == "jpg" for file in files):
        return "JPEG compression has changed", "save the masks as PNG"
    return None


def _are_whole(values: np.ndarray | None) -> bool:
    return values is not None and bool(((values == np.trunc(values)) & (values >= 0)).all())


def deep_images(subject: Subject) -> Iterator[Finding]:
    for layer in _image_layers(subject):
        if any(isinstance(each, bytes) and images.is_deep(each) for each in layer.first_contents()):
            remedy = "to keep them all, store the values in HDF5"
            yield about_layer(layer, f"its images have over 8 bits a channel, and are cut to 8; {remedy}")


def unforced_channels(subject: Subject) -> Iterator[Finding]:
    for layer in _image_layers(subject):
        form = layer.loader.form
        if not form.encoded and form.decoding.channels not in (None, form.image.shape[2]):
            yield about_layer(
                layer,
                f"force_color and force_gray act on image files alone, so its samples keep their "
                f"{form.image.shape[2]} channel(s); convert the data",
            )


def mean_on_another_scale(subject: Subject) -> Iterator[Finding]:
    """As when a mean from PyTorch, which is for pixels from 0 to 1, meets bytes."""
    for layer in _image_layers(subject):
        if not (means := layer.spec.transform_param.mean_value):
            continue
        largest = max((layer.loader.form.decoding(each).max() for each in layer.first_contents()), default=0)
        if layer.loader.form.image.dtype == np.uint8 and 0 < max(means) < 1 and largest > 1:
            problem = "mean_value is below 1, but it is subtracted from pixels of 0 to 255, before any scale"
            yield about_layer(layer, f"{problem}; multiply it and std_value by 255")
        if min(means) > 10 and 0 < largest <= 1:
            problem = f"mean_value is {means[0]:g}, but its first samples reach only {largest:.3g}"
            yield about_layer(layer, f"{problem}; give the mean of the values as they are stored")


def _image_layers(subject: Subject) -> list[SampleLayer]:
    layers = (node.layer for node in subject.nodes if subject.is_ready)
    return [layer for layer in layers if isinstance(layer, SampleLayer) and layer.has_source]


def layers_in_doubt(subject: Subject) -> Iterator[Finding]:
    for node in subject.nodes:
        for doubt in node.layer.doubts([value.shape for value in node.bottoms]):
            yield about_layer(node.layer, doubt)


RULES = (changed_labels, deep_images, unforced_channels, mean_on_another_scale, layers_in_doubt)
