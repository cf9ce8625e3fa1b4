"""A trained net whose forward pass is recorded inside another net's program."""

from collections.abc import Sequence

from caffepy.errors import UserError
from caffepy.graph.build import build_graph
from caffepy.graph.graph import Graph
from caffepy.graph.passes import optimize
from caffepy.graph.tracer import NetTracer
from caffepy.layer_types import Layer, layer_class
from caffepy.layer_types.base import Meaning
from caffepy.layer_types.frozen import load_frozen
from caffepy.net.cutting import Cut, cut_net
from caffepy.net.loading import require_weights
from caffepy.net.teacher.folding import fold_batch_norms
from caffepy.program import Shape, Tensor, Trace
from caffepy.schema import pb, read_net


class FrozenNet:
    graph: Graph

    def __init__(self, owner: Layer, net: str, weights: str, blobs: Sequence[str]) -> None:
        self.path = net
        self._owner, self._weights, self._blobs = owner, weights, blobs
        self._spec = read_net(net)
        self._cut = cut_net(self._spec, blobs, pb.NetState(), net)
        if any(layer.teacher_param == owner.spec.teacher_param for layer in self._cut.layers):
            raise UserError(f"{net}: these blobs depend on this Teacher itself; choose earlier ones")

    def meaning_of(self, blob: str) -> Meaning | None:
        writers = (layer for layer in reversed(self._cut.layers) if blob in layer.top)
        return next((layer_class(layer).gives for layer in writers), None)

    @property
    def sources(self) -> dict[str, pb.LayerParameter]:
        """The blobs that it needs, each with the Input or data layer that gave it."""
        return self._cut.inputs

    def build(self, inputs: Sequence[Shape], lender: "FrozenNet | None") -> list[Shape]:
        """Gives the shapes of the blobs. A `lender` is the same net, whose loaded weights this one uses."""
        net = _with_inputs(self._spec, self._cut, inputs)
        state, job = pb.NetState(phase=pb.TEST), self._owner.context.job
        graph = build_graph(net, state, job, keep=self._blobs, weights_from=lender.graph if lender else None)
        self._matches = [] if lender or job.dry else require_weights(graph, [self._weights])
        self.graph, folds = fold_batch_norms(optimize(graph))
        self._folds = [] if lender else folds
        return [graph.blob(name).shape for name in self._blobs]

    def prepare(self, t: Trace) -> None:
        for fold in self._folds:
            t.fill(fold.bias.data)  # The file may have none.
        for match in self._matches:
            for blob in match.blobs:
                load_frozen(t, self._owner, self._weights, blob, match.layer.parameters[blob.position])
        for fold in self._folds:
            fold.apply(t)
        for layer in self.graph.layers:
            layer.prepare(t)

    def forward(self, t: Trace, inputs: Sequence[Tensor]) -> list[Tensor]:
        tracer, (entry, *nodes) = NetTracer(self.graph), self.graph.nodes
        tracer.trace = t
        tracer.values.update(zip(entry.tops, inputs, strict=True))
        for node in nodes:
            tracer.forward_node(node)
        return [tracer.values[self.graph.blob(name)] for name in self._blobs]


def _with_inputs(whole: pb.NetParameter, cut: Cut, shapes: Sequence[Shape]) -> pb.NetParameter:
    net = pb.NetParameter(name=whole.name, disable_pass=whole.disable_pass)
    entry = net.layer.add(name="teacher input", type="Input", top=cut.inputs)
    entry.input_param.shape.extend(pb.BlobShape(dim=shape) for shape in shapes)
    net.layer.extend(cut.layers)
    freeze(net)
    return net


def freeze(net: pb.NetParameter) -> None:
    """Makes every layer run as in TEST, so that a sample's outputs depend on nothing else."""
    for layer in net.layer:
        for field in ("include", "exclude", "phase", "loss_weight"):
            layer.ClearField(field)
        if layer.batch_norm_param.HasField("use_global_stats"):
            layer.batch_norm_param.use_global_stats = True
