"""One of a Teacher's nets, whose forward pass is recorded inside the student's program."""

from collections.abc import Sequence

from caffepy.graph import Graph, NetTracer, build_graph, optimize
from caffepy.layer_types import Layer
from caffepy.layer_types.frozen import load_frozen
from caffepy.net.folding import Folding
from caffepy.net.freezing import FrozenNet
from caffepy.net.loading import require_weights
from caffepy.net.teacher.images import ImageAdapter
from caffepy.program import Shape, Tensor, Trace


class TeacherModel:
    def __init__(
        self,
        owner: Layer,
        frozen: FrozenNet,
        weights: str,
        bottoms: list[Shape],
        lender: "TeacherModel | None",
    ) -> None:
        """A `lender` is the same net, whose loaded weights this one uses."""
        self.frozen, self._owner, self._weights = frozen, owner, weights
        self._adapter = ImageAdapter(owner, bottoms[0], frozen)
        job, blobs = owner.context.job, owner.spec.teacher_param.blob
        net = frozen.with_inputs([self._adapter.shape, *bottoms[1:]])
        with owner.explaining():
            graph = build_graph(
                net, net.state, job, keep=blobs, weights_from=lender.graph if lender else None
            )
            self._matches = [] if lender or job.dry else require_weights(graph, [weights])
            self._folding: Folding = lender._folding if lender else Folding(overwrites=True)
            self.graph: Graph = optimize(self._folding.rewrite(graph))
        self.tops = [graph.blob(name) for name in blobs]

    def prepare(self, t: Trace) -> None:
        for match in self._matches:
            for blob in match.blobs:
                load_frozen(t, self._owner, self._weights, blob, match.layer.parameters[blob.position])
        if self._matches:
            self._folding.compute(t)
        for layer in self.graph.layers:
            layer.prepare(t)

    def forward(self, t: Trace, bottoms: Sequence[Tensor]) -> list[Tensor]:
        tracer, (entry, *nodes) = NetTracer(self.graph), self.graph.nodes
        tracer.trace = t
        tracer.values.update(zip(entry.tops, [self._adapter(t, bottoms[0]), *bottoms[1:]], strict=True))
        for node in nodes:
            tracer.forward_node(node)
        return [tracer.values[top] for top in self.tops]
