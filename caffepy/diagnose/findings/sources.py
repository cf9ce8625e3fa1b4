"""Sources, nets and layers that are meant to line up, or to stay apart, and do not."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from caffepy.data.samples import spread_over
from caffepy.data.sources.image_list import ImageList
from caffepy.diagnose.findings.finding import Finding, about_field, about_layer
from caffepy.diagnose.findings.samples import sample_digests
from caffepy.diagnose.findings.subject import Subject, ignored_by
from caffepy.errors import suggest
from caffepy.graph import Graph, Node, Value
from caffepy.graph.state import lost_in_test
from caffepy.layer_types import Layer
from caffepy.layer_types.data.images import Data, SampleLayer
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.schema import where

_TRANSFORMS = ("scale", "mean_value", "mean_file", "std_value", "rgb")
_POSITIONS_COMPARED = 256
_PATHS_COMPARED = 100_000
_NEARLY_ALL = 0.8


def joined_sources_share_labels(subject: Subject) -> Iterator[Finding]:
    for layer in subject.streams(subject.train) if subject.train else ():
        if not (isinstance(layer, Data) and (readers := subject.label_readers(layer))):
            continue
        classes = max(reader.class_count for reader in readers)
        for (first, ours), (second, theirs) in combinations(_labels_by_set(layer).items(), 2):
            low, high = max(ours.min(), theirs.min()), min(ours.max(), theirs.max())
            # Two parts of one set each reach nearly to the last class.
            if low <= high and not 0 < _NEARLY_ALL * classes <= high + 1:
                yield about_layer(
                    layer,
                    f"{first} and {second} both have labels from {low:g} to {high:g}, which are trained as "
                    "the same classes; if they are not the same, give each source a label_offset",
                )
                break


def _labels_by_set(layer: SampleLayer) -> dict[str, np.ndarray]:
    """Shards whose names differ in numbers alone are one set."""
    dataset, sets = layer.loader.dataset, defaultdict(list)
    for shard, stop in zip(dataset.shards, np.cumsum(dataset.sizes).tolist(), strict=True):
        if len(shard):
            sets[re.sub(r"\d+", "", shard.name)].append(
                (shard.name, stop - len(shard) + spread_over(len(shard)))
            )
    if len(sets) == 1:
        return {}
    labels = {}
    for shards in sets.values():
        indices = np.concatenate([indices for _, indices in shards])
        labels[shards[0][0]] = np.array(dataset.labels_at(indices[spread_over(len(indices))]))
    return labels


def pairs_out_of_step(subject: Subject) -> Iterator[Finding]:
    """Two data layers whose samples meet row by row, as images and their masks do."""
    for graph in subject.graphs:
        for node, first, second in _meetings(graph, subject.streams(graph)):
            if problem := _out_of_step(first, second):
                pairing = f"layer '{node.layer.name}' pairs its samples with those of '{first.name}'"
                yield about_layer(second, f"{pairing}, but {problem}")


def _meetings(
    graph: Graph, streams: list[StreamedLayer]
) -> Iterator[tuple[Node, StreamedLayer, StreamedLayer]]:
    if len(streams) < 2:
        return
    behind: dict[Value, set[Layer]] = {}
    for node in graph.nodes:
        sides = [behind[value] for value in node.bottoms if value.shape]
        behind |= dict.fromkeys(node.tops, {node.layer}.union(*sides).intersection(streams))
        # A user's Python may compare the batches as wholes, as for adapting to another domain.
        if not node.tops or node.layer.copied_bottoms(0) or node.layer.runs_user_code:
            continue
        for first, second in combinations(streams, 2):
            holds = {(first in side, second in side) for side in sides}
            if {(True, False), (False, True)} <= holds:
                yield node, first, second


def _out_of_step(first: StreamedLayer, second: StreamedLayer) -> str | None:
    if first.length != second.length:
        return f"it has {second.length:,} samples and that has {first.length:,}; make the sources agree"
    positions = np.arange(_POSITIONS_COMPARED)
    if (first.indices_at(positions) != second.indices_at(positions)).any():
        return "they come in another order; give both layers the same shuffle fields"
    if not (isinstance(first, SampleLayer) and isinstance(second, SampleLayer)):
        return None
    ours, theirs = first.loader.cropping, second.loader.cropping
    are_images = min(each.loader.form.image.shape[1] for each in (first, second)) > 1
    if are_images and ours.mirror != theirs.mirror:
        return "only one of them is mirrored; give both layers the same mirror"
    if are_images and ours.at_random and bool(ours.size) != bool(theirs.size):
        return "only one of them is cropped at random; give both layers the same crop_size"
    return None


def tested_on_training_data(subject: Subject) -> Iterator[Finding]:
    trained_on = subject.streams(subject.train) if subject.train else []
    leaks = [
        [
            about_layer(layer, f"{shared}, so its scores flatter the net; test on samples that are held out")
            for layer in subject.streams(test.graph)
            for other in trained_on
            if (shared := _in_common(layer, other))
        ]
        for test in subject.tests
    ]
    if leaks and all(leaks):  # Beside a test on other data, one on the training data is meant.
        yield leaks[0][0]


def _in_common(tested: StreamedLayer, trained: StreamedLayer) -> str | None:
    trained_files = set(map(os.path.realpath, trained.loader.files()))
    if files := [file for file in tested.loader.files() if os.path.realpath(file) in trained_files]:
        return f"training reads {files[0]} too"
    if len(tested.loader) == len(trained.loader) and tested.fingerprint() == trained.fingerprint():
        return f"{tested.loader.name} seems to be a copy of {trained.loader.name}"
    if (ours := _listed_images(tested)) and (both := ours & _listed_images(trained)):
        return f"{trained.loader.name} lists {len(both):,} of its images too, such as {min(both)}"
    digests = sample_digests(tested)
    if len(set(digests)) > 1 and len(same := set(digests) & set(sample_digests(trained))) > 1:
        return f"{len(same)} of {len(digests)} samples that were compared are in {trained.loader.name} too"
    return None


def _listed_images(layer: StreamedLayer) -> set[str]:
    shards = layer.loader.dataset.shards if isinstance(layer, SampleLayer) else []
    lists = (shard for shard in shards if isinstance(shard, ImageList))
    return {path for each in lists for path in each.spread_paths(_PATHS_COMPARED)}


def classes_numbered_otherwise(subject: Subject) -> Iterator[Finding]:
    """As when two folders of classes are converted one by one, and a class is missing from one."""
    trained_on = subject.streams(subject.train) if subject.train and subject.tests else []
    for theirs in filter(None, map(_labels_by_folder, trained_on)):
        for layer in (layer for test in subject.tests for layer in subject.streams(test.graph)):
            ours = _labels_by_folder(layer)
            if folder := next((name for name in ours if theirs.get(name, ours[name]) != ours[name]), None):
                problem = f"the folder '{folder}' has label {ours[folder]}, but {theirs[folder]} in training"
                yield about_layer(layer, f"{problem}; list both sets with the same labels")


def _labels_by_folder(layer: StreamedLayer) -> dict[str, int]:
    """Empty unless the samples' names show a folder for each class."""
    if not (isinstance(layer, SampleLayer) and len(layer.spec.top) == 2) or layer.loader.form.label.shape:
        return {}
    dataset = layer.loader.dataset
    indices = spread_over(len(dataset), _POSITIONS_COMPARED)
    names = (
        re.sub(r"^\d{8,}_", "", shard.key(inside)) for shard, inside in map(dataset.locate, indices.tolist())
    )
    folders = (os.path.basename(os.path.dirname(name)) for name in names)
    pairs = set(zip(folders, map(int, dataset.labels_at(indices)), strict=True))
    labels = dict(sorted(pairs))
    return labels if len(pairs) == len(labels) == len(set(labels.values())) > 1 else {}


def prepared_otherwise_in_test(subject: Subject) -> Iterator[Finding]:
    sources = subject.train.data_layers if subject.train else []
    trained_on = {layer.spec.top[0]: layer.spec.transform_param for layer in sources}
    for layer in (layer for test in subject.tests for layer in test.graph.data_layers):
        ours = layer.spec.transform_param
        theirs = trained_on.get(layer.spec.top[0], ours)
        for name in _TRANSFORMS:
            if getattr(ours, name) != getattr(theirs, name):
                yield about_layer(layer, f"{name} differs between training and testing; make them agree")


def stage_missing_in_test(subject: Subject) -> Iterator[Finding]:
    if not (subject.train and subject.solver) or subject.solver.test_state:
        return
    trained = subject.train.spec
    for tested in (test.graph.spec for test in subject.tests):
        names = {layer.name for layer in tested.layer}
        for layer in lost_in_test(trained.layer, trained.state, tested.state):
            if layer.name not in names:
                problem = "the test net lacks it, as it does not get the stage and level of training"
                yield Finding(where(layer), layer.name, f"{problem}; give them in the solver's test_state")


def untrained_in_test(subject: Subject) -> Iterator[Finding]:
    if not (subject.train and subject.solver) or subject.solver.weights:
        return
    trained = [layer.name for layer in subject.train.layers if layer.parameters]
    for layer in (layer for test in subject.tests for layer in test.graph.layers):
        if not all(each.owner.borrowed for each in layer.parameters):
            problem = "the train net has no layer of this name, so its weights are never trained"
            yield about_layer(layer, f"{problem}.{suggest(layer.name, trained) or ' Name it as there'}")


def names_that_clash(subject: Subject) -> Iterator[Finding]:
    for graph in subject.graphs:
        first_users: dict[str, Layer] = {}
        for layer in (layer for layer in graph.layers if layer.parameters):
            if first_users.setdefault(layer.name, layer).parameters != layer.parameters:
                problem = "an earlier layer has this name, and saved weights load into that one alone"
                yield about_layer(layer, f"{problem}; rename one")


def weights_shared_with_nothing(subject: Subject) -> Iterator[Finding]:
    """In a net that shares weights by name, two names that are used once and differ by a slip."""
    for graph in subject.graphs:
        uses = [
            (layer, use.name, parameter.shape)
            for layer in graph.layers
            for use, parameter in zip(layer.spec.param, layer.parameters, strict=False)
            if use.name
        ]
        counts = Counter(name for _, name, _ in uses)
        lone = [use for use in uses if counts[use[1]] == 1]
        for (_, first, shape), (layer, second, other) in combinations(
            lone if len(lone) < len(uses) else (), 2
        ):
            # Names that differ in a number, as conv1_w and conv2_w do, are meant to.
            is_numbered_alike = re.findall(r"\d+", first) == re.findall(r"\d+", second)
            if shape == other and is_numbered_alike and (hint := suggest(second, [first])):
                yield about_layer(layer, f"no other layer has a param '{second}', so it is not shared.{hint}")


def ignored_by_one_reader(subject: Subject) -> Iterator[Finding]:
    """A label that the loss ignores, and that is a class to the accuracy, or the other way round."""
    readers = defaultdict(list)
    for node, labels in subject.labels:
        if node.layer.class_count:
            readers[labels].append(node.layer)
    for layers in readers.values():
        ignoring = [(layer, label) for layer in layers if (label := ignored_by(layer)) is not None]
        for other, label in ignoring[:1]:
            for layer in (layer for layer in layers if ignored_by(layer) is None):
                problem = f"it counts the label {label}, which layer '{other.name}' ignores"
                yield about_layer(layer, f"{problem}; set ignore_label here too")


def classes_never_trained(subject: Subject) -> Iterator[Finding]:
    whole = [census for census in subject.censuses if census.samples == census.source.length]
    trained = [census for census in whole if census.source.training]
    if len(trained) != 1 or not (classes := trained[0].class_count):
        return
    source, known = trained[0].source, trained[0].classes
    if len(known) < classes:
        first = np.setdiff1d(np.arange(len(known) + 1), known)[0]
        problem = f"{classes - len(known):,} of the {classes:,} classes, such as {first}, have no sample"
        yield about_layer(source, f"{problem}; number the classes from 0 without gaps, and fit num_output")
    for census in (census for census in whole if census.class_count and not census.source.training):
        if (unknown := np.setdiff1d(census.classes, known)).size:
            problem = f"{unknown.size:,} of its test labels, such as {unknown[0]}, never occur in training"
            yield about_layer(census.source, f"{problem}; number both sets alike")


def stages_that_select_nothing(subject: Subject) -> Iterator[Finding]:
    for graph in subject.graphs:
        for stage in sorted(set(graph.spec.state.stage) - graph.known_stages):
            remedy = suggest(stage, graph.known_stages) or " Remove it"
            yield about_field(graph.spec, "state", f"no layer's rules name the stage '{stage}'.{remedy}")


RULES = (
    joined_sources_share_labels,
    pairs_out_of_step,
    tested_on_training_data,
    classes_numbered_otherwise,
    prepared_otherwise_in_test,
    stage_missing_in_test,
    stages_that_select_nothing,
    untrained_in_test,
    names_that_clash,
    weights_shared_with_nothing,
    ignored_by_one_reader,
    classes_never_trained,
)
