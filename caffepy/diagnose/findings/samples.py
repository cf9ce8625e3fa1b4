"""Samples that are not what the net, or its test, is meant to get."""

import hashlib
from collections.abc import Iterator
from math import prod

import numpy as np

from caffepy.data.samples import FEW_SAMPLES, spread_over
from caffepy.diagnose.findings.finding import Finding, about_layer
from caffepy.diagnose.findings.subject import Subject
from caffepy.graph import Node, Value
from caffepy.layer_types.data.streamed import StreamedLayer

_FEWEST_TO_JUDGE = 16
_TELLING_BYTES = 64  # Shorter samples may be equal by chance.
_SCALES_APART = 10


def sample_digests(layer: StreamedLayer) -> list[bytes]:
    """Of its first samples, and of as many from across its source."""
    length = len(layer.loader)
    indices = np.union1d(np.arange(min(length, FEW_SAMPLES)), spread_over(length))
    contents = (each for each in layer.loader.contents(indices) if len(each) >= _TELLING_BYTES)
    return [hashlib.sha1(each, usedforsecurity=False).digest() for each in contents]


def samples_all_alike(subject: Subject) -> Iterator[Finding]:
    for layer in subject.streams(subject.train) if subject.train else ():
        is_labels = subject.label_readers(layer, 0)
        digests = [] if is_labels else sample_digests(layer)
        if len(digests) >= _FEWEST_TO_JUDGE and len(set(digests)) == 1:
            problem = f"all of {len(digests)} samples from across its source are the same"
            yield about_layer(layer, f"{problem}; check how the source was written")


def channels_last(subject: Subject) -> Iterator[Finding]:
    """As NumPy, OpenCV and TensorFlow keep images."""
    for node in subject.nodes:
        shape = node.bottoms[0].shape if node.bottoms else ()
        if len(shape) != 4 or not (node.layer.multiplies(0) and len(node.tops[0].shape) == 4):
            continue
        _, height, width, channels = shape
        source = subject.writer[node.bottoms[0]].layer
        is_image = min(height, width) > 4 and (channels == 3 or (channels == 1 and height == width))
        if is_image and source.is_source(source.spec):
            problem = f"'{node.bottoms[0].name}' has shape {shape}, and so {height} channels"
            yield about_layer(source, f"{problem}; if they are last, transpose the data by (0, 3, 1, 2)")


def tested_on_another_scale(subject: Subject) -> Iterator[Finding]:
    trained_on = {each.spec.top[0]: each for each in subject.streams(subject.train)} if subject.train else {}
    for layer in (layer for test in subject.tests for layer in subject.streams(test.graph)):
        if not (other := trained_on.get(layer.spec.top[0])):
            continue
        ours, theirs = layer.preview(0), other.preview(0)
        if ours is None or theirs is None or min(ours.size, theirs.size) < _TELLING_BYTES:
            continue
        sizes = [float(np.abs(each).max()) for each in (ours, theirs)]
        is_told = layer.spec.transform_param.scale != other.spec.transform_param.scale
        if max(sizes) > _SCALES_APART * min(sizes) > 0 and not is_told:
            problem = f"its test values reach {sizes[0]:.3g}, and those of training {sizes[1]:.3g}"
            yield about_layer(layer, f"{problem}; prepare both sets alike")


def labels_among_the_features(subject: Subject) -> Iterator[Finding]:
    if not (graph := subject.train):
        return
    scored = [(node, labels) for node, labels in subject.labels if node in graph.nodes and node.layer.is_loss]
    for loss, labels in scored:
        made = (node.tops[top] for node, top in subject.origins(labels) if not node.bottoms)
        origins = {value for value in made if prod(value.shape[1:]) == 1}  # Images may be their own targets.
        tainted, learned_from = set(origins), set[Value]()
        for node in graph.nodes:
            if node.layer.gathers is not None:  # Each top holds the bottom in its place, and no other.
                for values in (tainted, learned_from):
                    values.update([y for x, y in zip(node.bottoms, node.tops, strict=True) if x in values])
            elif not tainted.isdisjoint(node.bottoms) and tainted.intersection(
                _taken_as_numbers(subject, node)
            ):
                tainted.update(node.tops)
                if node.layer.multiplies(0) or not learned_from.isdisjoint(node.bottoms):
                    learned_from.update(node.tops)
        if loss.bottoms[0] in learned_from or (loss.layer.multiplies(0) and loss.bottoms[0] in tainted):
            problem = f"its predictions are computed from '{labels.name}', so the net can read the answer"
            yield about_layer(loss.layer, f"{problem}; take the labels out of its features")


def _taken_as_numbers(subject: Subject, node: Node) -> list[Value]:
    """A margin takes the labels as labels, and a Teacher or a user's Python may do so."""
    if node.layer.runs_user_code or node.layer.differentiable is False:
        return []
    return [value for value in node.bottoms if (node, value) not in subject.labels]


RULES = (samples_all_alike, channels_last, tested_on_another_scale, labels_among_the_features)
