"""Losses that cannot fall, or that are given the wrong kind of input."""

from collections.abc import Iterator

import numpy as np

from caffepy.diagnose.findings.finding import Finding, about_field, about_layer
from caffepy.diagnose.findings.subject import Subject, ignored_by
from caffepy.graph.gradients import learned_parameters, learning_values
from caffepy.layer_types.base import UNBOUNDED
from caffepy.layer_types.data.images import SampleLayer

_FEWEST_LABELS_TO_JUDGE = 16
_BATCHES_TO_JUDGE = 4
_NARROWEST_LOGITS = 2  # the span of a cosine or a tanh


def nothing_to_learn(subject: Subject) -> Iterator[Finding]:
    if not (subject.solver and (graph := subject.train)):
        return
    if not any(top.loss_weight for node in graph.nodes for top in node.tops):
        message = "the train net has no loss, so it cannot learn; add a loss layer or a loss_weight"
        yield about_field(graph.spec, "", message)
    elif not learned_parameters(graph):
        yield about_field(graph.spec, "", "the train net has no parameter to learn; check lr_mult and freeze")


def loss_that_cannot_fall(subject: Subject) -> Iterator[Finding]:
    if not (graph := subject.train) or not (learning := learning_values(graph)):
        return
    for node in graph.nodes:
        layer, weights = node.layer, [top.loss_weight for top in node.tops]
        if not any(weights):
            continue
        if layer.differentiable is False:
            yield about_layer(layer, "it has no gradient, so its loss_weight trains nothing; remove that")
        elif learning.isdisjoint(node.tops):
            problem = "nothing that learns lies under this loss, so it cannot fall"
            yield about_layer(layer, f"{problem}; check its bottoms and their lr_mult")
        elif layer.is_loss and len(node.bottoms) > 1 and node.bottoms[0] is node.bottoms[1]:
            name = node.bottoms[0].name
            yield about_layer(
                layer, f"it compares '{name}' with itself; give the target as its second bottom"
            )
        elif layer.is_loss and layer.class_count == 1:
            remedy = "give each class an output, or use SigmoidCrossEntropyLoss"
            yield about_layer(layer, f"it sees one class, which is always right; {remedy}")


def loss_that_is_raised(subject: Subject) -> Iterator[Finding]:
    nodes = subject.train.nodes if subject.train else ()
    weighed = [(node.layer, top.loss_weight) for node in nodes for top in node.tops if top.loss_weight]
    if weighed and all(layer.is_loss and weight < 0 for layer, weight in weighed):
        problem = "its loss_weight is below 0 and no other loss opposes it, so training makes it rise"
        yield about_layer(weighed[0][0], f"{problem}; remove the sign")


def wrong_kind_of_scores(subject: Subject) -> Iterator[Finding]:
    for node in (node for node in subject.nodes if node.layer.takes):
        layer, scores = node.layer, node.bottoms[0]
        for writer in (origin.layer for origin, top in subject.origins(scores) if top == 0):
            low, high = writer.bounds
            if layer.takes == "logits" and high - low <= _NARROWEST_LOGITS:
                problem = f"it takes logits, but layer '{writer.name}' gives values from {low:g} to {high:g}"
                remedy = "give it the scores from before that layer, or scale them up"
                yield about_layer(layer, f"{problem}, so the loss stays high; {remedy}")
            elif layer.takes == "logits" and low == 0 and len(scores.shape) == 2:
                problem = f"layer '{writer.name}' cuts off its negative logits, which then get no gradient"
                yield about_layer(layer, f"{problem}; remove that layer")
            elif layer.takes == "probabilities" and writer.gives == "logits":
                problem = f"it takes probabilities, but layer '{writer.name}' gives logits"
                yield about_layer(layer, f"{problem}; put a Softmax between them, or use SoftmaxWithLoss")


def swapped_bottoms(subject: Subject) -> Iterator[Finding]:
    """Predictions in the place of the targets, where the shapes allow it."""
    learning = set().union(*map(learning_values, subject.graphs))
    for node in subject.nodes:
        takes_targets = node.layer.takes or node.layer.class_count
        if not takes_targets or [value in learning for value in node.bottoms] != [False, True]:
            continue
        targets = node.bottoms[1]
        if all(origin.layer.gives != "classes" for origin, _ in subject.origins(targets)):
            problem = f"'{targets.name}' is learned, but it stands where the targets belong"
            yield about_layer(node.layer, f"{problem}; swap the bottoms")


def targets_out_of_reach(subject: Subject) -> Iterator[Finding]:
    for node in subject.nodes:
        layer, (low, high) = node.layer, node.layer.target_bounds
        if (low, high) == UNBOUNDED or (targets := subject.sample_values(node.bottoms[-1])) is None:
            continue
        slack = 0.01 * min(high - low, 1)  # A scale such as 1/255 is not exact.
        outside = targets[
            ((targets < low - slack) | (targets > high + slack)) & (targets != ignored_by(layer))
        ]
        if outside.size:
            farthest = outside[np.abs(outside).argmax()]
            problem = (
                f"'{node.bottoms[-1].name}' holds {farthest:g}, but it needs targets from {low:g} to {high:g}"
            )
            yield about_layer(layer, f"{problem}; bring them into that range")


def labels_all_alike(subject: Subject) -> Iterator[Finding]:
    for layer in subject.streams(subject.train) if subject.train else ():
        for top, name in enumerate(layer.spec.top):
            is_learned_from = any(reader.is_loss for reader in subject.label_readers(layer, top))
            labels = layer.preview(top) if is_learned_from else None
            if labels is None or labels.ndim > 1 or len(labels) < _FEWEST_LABELS_TO_JUDGE:
                continue
            if labels.min() == labels.max():
                problem = f"'{name}' is {labels[0]:g} in all of {len(labels)} samples from across its source"
                yield about_layer(layer, f"{problem}; check where the source keeps its labels")


def batches_without_pairs(subject: Subject) -> Iterator[Finding]:
    for source in subject.streams(subject.train) if subject.train else ():
        readers = [layer for layer in subject.label_readers(source) if layer.compares_samples]
        if not (readers and isinstance(source, SampleLayer)):
            continue
        size = source.batch_size * source.context.replicas
        labels = source.loader.dataset.labels_at(source.indices_at(np.arange(_BATCHES_TO_JUDGE * size)))
        batches = np.array(labels).reshape(_BATCHES_TO_JUDGE, -1)
        if sum(1 < len(np.unique(batch)) < len(batch) for batch in batches) < _BATCHES_TO_JUDGE / 2:
            problem = "most batches lack two samples of one class and one of another, and so teach it nothing"
            field = "is_triplet" if source.spec.HasField("triplet_data_param") else "images_per_class"
            yield about_layer(readers[0], f"{problem}; set {field} in layer '{source.name}'")


RULES = (
    nothing_to_learn,
    loss_that_cannot_fall,
    loss_that_is_raised,
    wrong_kind_of_scores,
    swapped_bottoms,
    targets_out_of_reach,
    labels_all_alike,
    batches_without_pairs,
)
