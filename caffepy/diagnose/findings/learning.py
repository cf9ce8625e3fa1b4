"""Layers that can never learn, or never pass a signal."""

from collections.abc import Iterator
from itertools import compress
from math import inf, prod

import numpy as np

from caffepy.diagnose.findings.finding import Finding, about_layer
from caffepy.diagnose.findings.subject import Subject
from caffepy.graph import Graph, Node
from caffepy.graph.gradients import learned_parameters, learning_values, wanted_gradients
from caffepy.layer_types import Parameter

_FEWEST_TO_NORMALISE = 4
_VALUES_READ = 1 << 16
_SMALLEST_UPDATE, _LARGEST_UPDATE = 1e-8, 1  # as shares of the weights


def out_of_the_gradients_reach(subject: Subject) -> Iterator[Finding]:
    if not (graph := subject.train) or graph.spec.force_backward:
        return
    reached, learned = _nodes_with_a_gradient(graph), learned_parameters(graph)
    trained = {each.owner for node in reached for each in node.layer.parameters}
    for node in graph.nodes if reached else ():
        if any(each.owner in learned and each.owner not in trained for each in node.layer.parameters):
            remedy = "connect it to a loss, or freeze it with lr_mult: 0"
            yield about_layer(node.layer, f"no gradient reaches its weights, so it never learns; {remedy}")


def _nodes_with_a_gradient(graph: Graph) -> set[Node]:
    learning, nodes = learning_values(graph), set()
    values = {top for node in graph.nodes for top in node.tops if top.loss_weight}
    for node in reversed(graph.nodes):
        if not values.isdisjoint(node.tops) and node.layer.differentiable is not False:
            nodes.add(node)
            values.update(compress(node.bottoms, wanted_gradients(graph, node, learning)))
    return nodes


def weights_all_alike(subject: Subject) -> Iterator[Finding]:
    """Outputs that start alike get alike gradients and stay alike, unless what follows tells them apart."""
    if not (subject.solver and (graph := subject.train)):
        return
    learned = learned_parameters(graph)
    products = [node for node in graph.nodes if node.layer.parameters and node.layer.multiplies(0)]
    alike = [node for node in products if _starts_alike(subject, node.layer.parameters[0])]
    # One such layer on top of others, or beside them, learns well enough.
    feeds_alike = {value for node in alike for value in node.bottoms[:1]}
    for node in reversed(graph.nodes):
        if node not in products and not feeds_alike.isdisjoint(node.tops):
            feeds_alike.update(node.bottoms)
    told = {finding.layer for finding in rectified_from_zero(subject)}
    for node in (node for node in alike if node.layer.name not in told):
        if node.layer.parameters[0].owner in learned and not feeds_alike.isdisjoint(node.tops):
            problem = "its weights and the next layer's start all alike, so they will not learn"
            yield about_layer(node.layer, f'{problem}; add weight_filler {{ type: "msra" }} to both')


def rectified_from_zero(subject: Subject) -> Iterator[Finding]:
    """A rectifier has no slope at 0."""
    if not (subject.solver and (graph := subject.train)):
        return
    readers = graph.readers()
    for node in (node for node in graph.nodes if node.layer.parameters and len(node.tops) == 1):
        followers = readers[node.tops[0]]
        is_rectified = followers and all(each.layer.bounds == (0, inf) for each in followers)
        blobs = [each for each in node.layer.parameters if not each.is_statistic]
        if (
            is_rectified
            and blobs
            and len(node.bottoms) == 1
            and all(_is_zero(subject, each) for each in blobs)
        ):
            problem = "its weights start at 0, where the rectifier after it passes no gradient"
            yield about_layer(node.layer, f"{problem}; give them a filler, such as msra")


def _starts_alike(subject: Subject, weights: Parameter) -> bool:
    values = _first_values(subject, weights) if weights.filler.type == "constant" else None
    return values is not None and values.size > 0 and values.min() == values.max()


def frozen_at_zero(subject: Subject) -> Iterator[Finding]:
    if not (subject.solver and (graph := subject.train)):
        return
    for layer in (layer for layer in graph.layers if layer.parameters):
        affine = layer.as_affine()
        factor = affine.gamma if affine else layer.parameters[0] if layer.multiplies(0) else None
        if factor and not factor.owner.lr_mult and _is_zero(subject, factor):
            problem = "its weights are frozen at 0, so it passes no signal"
            yield about_layer(layer, f"{problem}; load weights for it, or give them a filler")


def statistics_missing(subject: Subject) -> Iterator[Finding]:
    """Those that a test net borrows are the train net's to fill."""
    graph = subject.graphs[0]
    for layer in graph.layers if subject.runtime or subject.train else ():
        statistics = [each for each in layer.parameters if each.is_statistic]
        uses_stored = statistics and layer.as_affine() and not layer.uses_batch_statistics
        if uses_stored and all(_is_zero(subject, each) for each in statistics):
            cause = (
                "freeze or use_global_stats"
                if subject.solver and subject.solver.freeze
                else "use_global_stats"
            )
            remedy = "load weights that have them" + f", or remove {cause}" * bool(subject.train)
            problem = "it normalises by stored statistics, and they are all 0, which blows its input up"
            yield about_layer(layer, f"{problem}; {remedy}")


def _is_zero(subject: Subject, parameter: Parameter) -> bool:
    values = _first_values(subject, parameter) if parameter.filler.type == "constant" else None
    return values is not None and values.size > 0 and not values.any()


def _first_values(subject: Subject, parameter: Parameter) -> np.ndarray | None:
    """Some of the values that a parameter with a constant filler starts from, if they are known."""
    data = parameter.data
    if not subject.is_ready:
        return None
    if subject.runtime:
        rows = max(2, _VALUES_READ // max(1, prod(data.shape[1:])))
        first_rows = data.narrow(0, 0, min(rows, data.shape[0])) if data.shape else data
        return subject.runtime.memory.view(first_rows)
    is_loaded = data.buffer.initial is not None or (subject.solver and subject.solver.weights)
    return None if is_loaded else np.array([parameter.filler.value])


def no_gradient_in_trial(subject: Subject) -> Iterator[Finding]:
    reached = _nodes_with_a_gradient(subject.train) if subject.train and subject.step_sizes else set()
    for node in subject.train.nodes if subject.train else ():
        steps = subject.step_sizes.get(node.layer) if node in reached else None
        # The other rules speak of weights that start at 0.
        if steps and len(steps) > 1 and steps[0].weights and not any(step.gradient for step in steps):
            remedy = "look for a ReLU that is always off, a saturated curve, or labels that are all ignored"
            yield about_layer(node.layer, f"its gradient was 0 in all {len(steps)} steps; {remedy}")


def updates_out_of_scale(subject: Subject) -> Iterator[Finding]:
    is_warming_up = bool(subject.solver and subject.solver.warmup_iter)
    for layer, steps in subject.step_sizes.items():
        if not (steps[0].weights and steps[-1].gradient and layer.multiplies(0)):
            continue
        largest = max(step.update for step in steps) / steps[0].weights
        if largest > _LARGEST_UPDATE:
            remedy = "lower base_lr, warm it up, or scale the data down"
            yield about_layer(layer, f"one update was larger than its weights; {remedy}")
        elif largest < _SMALLEST_UPDATE and not is_warming_up:
            remedy = "raise base_lr or its lr_mult, or check the fillers after it"
            yield about_layer(layer, f"its updates are too small to change 32-bit weights; {remedy}")


def too_few_to_normalise(subject: Subject) -> Iterator[Finding]:
    if not (graph := subject.train):
        return
    for node in (node for node in graph.nodes if node.layer.uses_batch_statistics):
        shape, ranks = node.bottoms[0].shape, graph.context.replicas if node.layer.shares_statistics else 1
        samples, remedy = (
            prod(shape[:1]) * ranks,
            "raise batch_size, or set sync: true or use_global_stats: true",
        )
        if subject.solver and samples * prod(shape[2:]) == 1:
            yield about_layer(node.layer, f"one value for each channel is always normalised to 0; {remedy}")
        elif graph.data_layers and samples < _FEWEST_TO_NORMALISE:
            yield about_layer(node.layer, f"statistics of {samples} sample(s) are mostly noise; {remedy}")


RULES = (
    out_of_the_gradients_reach,
    weights_all_alike,
    rectified_from_zero,
    frozen_at_zero,
    statistics_missing,
    too_few_to_normalise,
    no_gradient_in_trial,
    updates_out_of_scale,
)
