"""Results that are asked for and not computed, and scores that do not measure what they seem to."""

from collections.abc import Iterator

from caffepy.diagnose.findings.finding import Finding, about_field, about_layer
from caffepy.diagnose.findings.subject import Subject, ignored_by


def never_tested(subject: Subject) -> Iterator[Finding]:
    if (param := subject.solver) and (param.test_iter or param.verification) and not param.test_interval:
        field = "test_iter" if param.test_iter else "verification"
        yield about_field(param, field, "nothing will be tested, as test_interval is not set; set it")


def tested_only_before_training(subject: Subject) -> Iterator[Finding]:
    param = subject.solver
    if param and (param.test_iter or param.verification) and 0 < param.max_iter < param.test_interval:
        message = "the run ends before trained weights are tested; lower test_interval to max_iter"
        yield about_field(param, "test_interval", message)


def never_saved(subject: Subject) -> Iterator[Finding]:
    if (param := subject.solver) and 0 < param.max_iter < param.snapshot and not param.snapshot_after_train:
        message = "the run ends before its first snapshot; lower snapshot, or remove snapshot_after_train"
        yield about_field(param, "snapshot", message)


def test_set_not_covered(subject: Subject) -> Iterator[Finding]:
    remedy = "test_iter: 0" if subject.solver else "--all"
    for graph, batches in subject.tests:
        for layer in subject.streams(graph):
            if batches and (tested := batches * layer.batch_size) % layer.length:
                problem = f"a test takes {tested} samples from a set of {layer.length}"
                yield about_layer(layer, f"{problem}; {remedy} would take each exactly once")


def mean_of_unequal_batches(subject: Subject) -> Iterator[Finding]:
    remedy = "test_iter: 0" if subject.solver else "--all"
    for graph, batches in subject.tests:
        for node in graph.nodes if graph.data_layers and batches and batches > 1 else ():
            is_score = node.layer.class_count and not node.layer.is_loss
            if is_score and (ignored_by(node.layer) is not None or len(node.tops) > 1):
                problem = "its batches count unequal numbers of samples, and their scores are averaged alike"
                yield about_layer(node.layer, f"{problem}; {remedy} would weigh them rightly")


def fewer_samples_than_classes(subject: Subject) -> Iterator[Finding]:
    for graph, batches in subject.tests:
        for node in (node for node in graph.nodes if batches is not None and node.layer.class_count):
            sizes = [layer.length for layer in subject.streams(graph)]
            is_by_class = not node.layer.is_loss and len(node.tops) > 1 and len(node.bottoms[1].shape) == 1
            if is_by_class and sizes and max(sizes) < node.layer.class_count:
                problem = f"{max(sizes)} samples cannot score each of {node.layer.class_count} classes"
                yield about_layer(node.layer, f"{problem}, and the rest show 0; test on more")


def all_labels_ignored(subject: Subject) -> Iterator[Finding]:
    for node, labels in subject.labels:
        ignored = ignored_by(node.layer)
        # A script may feed any one batch, so only a source is judged.
        values = None if ignored is None else subject.sample_values(labels, from_sources=True)
        if values is not None and values.size and (values == ignored).all():
            problem = f"every label sampled from '{labels.name}' is its ignore_label, so it counts nothing"
            yield about_layer(node.layer, f"{problem}; check both")


def test_depends_on_the_batch(subject: Subject) -> Iterator[Finding]:
    for layer in (layer for test in subject.tests for layer in test.graph.layers):
        problem = "it normalises a test batch by that batch's own statistics"
        if layer.uses_batch_statistics and any(each.is_statistic for each in layer.parameters):
            remedy = "remove use_global_stats: false, and any `phase`"
            yield about_layer(layer, f"{problem}, and changes the stored ones; {remedy}")
        elif layer.uses_batch_statistics:
            yield about_layer(
                layer, f"{problem}, so scores depend on the batch size; keep that as in training"
            )


def test_acts_as_in_training(subject: Subject) -> Iterator[Finding]:
    """As a Dropout does that was given `phase` in place of an `include` rule."""
    for layer in (layer for test in subject.tests for layer in test.graph.layers):
        if layer.training and not layer.uses_batch_statistics:
            problem = "phase: TRAIN keeps it in the test net, acting as in training"
            yield about_layer(layer, f"{problem}; remove that, or write include {{ phase: TRAIN }}")


def test_mirrored_at_random(subject: Subject) -> Iterator[Finding]:
    for graph, batches in subject.tests:
        for layer in graph.data_layers if batches is not None else ():
            if layer.reads_images and layer.spec.transform_param.mirror:
                problem = "mirror flips test images at random, so scores differ from test to test"
                yield about_layer(layer, f"{problem}; remove it from the test net")


RULES = (
    never_tested,
    tested_only_before_training,
    never_saved,
    test_set_not_covered,
    mean_of_unequal_batches,
    fewer_samples_than_classes,
    all_labels_ignored,
    test_depends_on_the_batch,
    test_acts_as_in_training,
    test_mirrored_at_random,
)
