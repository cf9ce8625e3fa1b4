"""What the rules look at."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from caffepy.data.sources.paths import expand
from caffepy.graph import Graph, Node, Value
from caffepy.layer_types import DataLayer, Layer
from caffepy.layer_types.base import UNBOUNDED
from caffepy.layer_types.data.images import SampleLayer
from caffepy.layer_types.data.streamed import StreamedLayer
from caffepy.layer_types.labels import ignored_label
from caffepy.program import Job, Trace, dtypes
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.solver.training import Training
from caffepy.urls import is_url

MOST_BYTES_IN_A_DRY_RUN = 1 << 30  # Counting the samples of a larger source would make it slow.

BlobReader = Callable[[Value], np.ndarray | None]


class Test(NamedTuple):
    graph: Graph
    batches: int | None = None  # 0 takes every sample once; None leaves it to a script


class Census(NamedTuple):
    """The labels that a top of a data layer gives."""

    source: DataLayer
    top: int
    readers: list[Layer]
    classes: np.ndarray  # in rising order, without those that are ignored
    counts: np.ndarray  # of each of those
    samples: int  # that were looked at

    @property
    def class_count(self) -> int:
        """Those that all its readers have room for; 0 if none scores classes."""
        return min((layer.class_count for layer in self.readers if layer.class_count), default=0)


class Sizes(NamedTuple):
    """Root mean squares over the blobs that a layer learns, in one step."""

    weights: float
    gradient: float
    update: float


@dataclass(frozen=True)
class Subject:
    """The nets of a job, as built: with a node for each layer."""

    train: Graph | None = None
    tests: Sequence[Test] = ()
    solver: pb.SolverParameter | None = None
    runtime: Runtime | None = None  # holds the weights that the job starts from
    is_ready: bool = True  # False while a script may still bring weights and data
    read_blob: BlobReader = lambda value: None  # gives a blob's values, where they are at hand
    # What only `caffepy check` has.
    censuses: Sequence[Census] = ()
    step_sizes: Mapping[Layer, Sequence[Sizes]] = field(default_factory=dict)

    @classmethod
    def of_training(cls, training: Training, runtime: Runtime | None = None) -> Self:
        tests = map(Test, (net.built for net in training.tests), training.param.test_iter)
        return cls(training.net.built, list(tests), training.param, runtime)

    @classmethod
    def of_net(cls, graph: Graph, runtime: Runtime | None = None, batches: int | None = None) -> Self:
        if graph.context.phase == pb.TRAIN:
            return cls(graph, runtime=runtime)
        return cls(tests=[Test(graph, batches)], runtime=runtime)

    @property
    def graphs(self) -> list[Graph]:
        return [*filter(None, [self.train]), *(test.graph for test in self.tests)]

    @property
    def job(self) -> Job:
        return self.graphs[0].context.job

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for graph in self.graphs for node in graph.nodes]

    @cached_property
    def writer(self) -> dict[Value, Node]:
        return {top: node for node in self.nodes for top in node.tops}

    @cached_property
    def labels(self) -> list[tuple[Node, Value]]:
        """Every bottom that a layer takes as whole numbers."""
        t = Trace(self.job)
        return [
            (node, value)
            for node in self.nodes
            for index, value in enumerate(node.bottoms)
            if node.layer.bottom_type(index, t) == dtypes.INT32
        ]

    @property
    def targets(self) -> list[Value]:
        """The labels, and the other blobs whose values the rules judge."""
        bounded = (node.bottoms[-1] for node in self.nodes if node.layer.target_bounds != UNBOUNDED)
        return [*(value for _, value in self.labels), *bounded]

    def streams(self, graph: Graph) -> list[StreamedLayer]:
        """The data layers whose samples may be counted and read now."""
        return [layer for layer in graph.layers if isinstance(layer, StreamedLayer) and self.may_read(layer)]

    def may_read(self, layer: Layer) -> bool:
        if not (self.is_ready and isinstance(layer, DataLayer) and layer.has_source):
            return False
        if isinstance(layer, SampleLayer) and layer.listed is not None:  # Its shards come when they are due.
            return False
        return not (self.job.dry and isinstance(layer, SampleLayer)) or _is_small(layer.param.source)

    def graph_of(self, node: Node) -> Graph:
        return next(graph for graph in self.graphs if graph.context is node.layer.context)

    def origins(self, value: Value) -> Iterator[tuple[Node, int]]:
        """The nodes that made a blob's values, each with its top, past those that only move values."""
        node = self.writer[value]
        top = node.tops.index(value)
        moved = [0] if node.layer.rearranges else node.layer.copied_bottoms(top)
        for bottom in moved:
            yield from self.origins(node.bottoms[bottom])
        if not moved:
            yield node, top

    def label_readers(self, source: Layer, top: int = 1) -> list[Layer]:
        """The layers that take a top of a data layer as their labels."""
        return [
            reader.layer
            for reader, labels in self.labels
            if any((node.layer, index) == (source, top) for node, index in self.origins(labels))
        ]

    def sample_values(self, value: Value, *, from_sources: bool = False) -> np.ndarray | None:
        """Some of the values that a blob takes, flat, if they can be had without running the net."""
        read_blob: BlobReader = (lambda value: None) if from_sources else self.read_blob
        if (values := read_blob(value)) is not None:
            return values.ravel()
        found = []
        for node, top in self.origins(value):
            values = read_blob(node.tops[top])
            if values is None and isinstance(node.layer, DataLayer) and self.may_read(node.layer):
                values = node.layer.preview(top)
            found += [] if values is None else [values.ravel()]
        return np.concatenate(found) if found else None


def ignored_by(layer: Layer) -> int | None:
    spec = layer.spec
    return ignored_label(spec.accuracy_param if spec.HasField("accuracy_param") else spec.loss_param)


def _is_small(source: str) -> bool:
    names = expand(source) if not is_url(source) else [source]
    if any(map(is_url, names)):
        return False
    files = (file for name in names for file in (Path(name).iterdir() if os.path.isdir(name) else [name]))
    return sum(map(os.path.getsize, files)) <= MOST_BYTES_IN_A_DRY_RUN
