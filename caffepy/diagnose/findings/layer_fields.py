"""Fields of a layer or a net that are set and have no effect."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace

from caffepy import logs
from caffepy.diagnose.findings.finding import Finding, about_field, about_layer
from caffepy.diagnose.findings.subject import Subject
from caffepy.diagnose.findings.watching import FieldPath, changed_fields, watched
from caffepy.errors import suggest
from caffepy.graph import Graph, Node, Value, trace_fill
from caffepy.graph.gradients import Gradients
from caffepy.graph.tracer import NetTracer
from caffepy.layer_types import DataLayer, Layer, ParameterTable
from caffepy.layer_types.data.images import SampleLayer
from caffepy.program.error_sites import ErrorSites
from caffepy.schema import pb
from caffepy.urls import is_url

# The graph reads these, whatever the layer's type.
_WIRING = {"name", "type", "bottom", "top", "phase", "include", "exclude", "origin"}
_WIRING |= {"param", "blobs", "loss_weight", "propagate_down", "use_unify_mem"}
# These choose among ways to the same result, so nobody is misled where they are passed over.
_ONLY_HOW = {"engine", "force_nd_im2col", "stable_prod_grad", "share_in_parallel", "sub_batch_size"}
_ONLY_HOW |= {"class_tile_param", "algorithm"}


def unread_fields(subject: Subject) -> Iterator[Finding]:
    messages: dict[object, list[str]] = {}  # Most layers of a deep net are set like some other.
    for node in subject.nodes:
        layer = node.layer
        changed = tuple(_own_fields(layer.spec))
        if not changed or _is_cut_short(layer):
            continue
        kind = (layer.spec.type, len(node.bottoms), len(node.tops), changed)
        if kind not in messages:
            paths = [path for path, _ in changed]
            try:
                read = fields_read(node, paths)
            except Exception:  # A user's layer may hand its fields to code that takes no stand-in.
                read = set(paths)
            messages[kind] = _messages(layer, [path for path in paths if path not in read], read)
        yield from (about_layer(layer, message) for message in messages[kind])


def fields_read(node: Node, wanted: Collection[FieldPath]) -> set[FieldPath]:
    """Runs twins of the layer, in both phases and both directions, until they have read all of `wanted`."""
    if node.layer.runs_user_code:  # which must be set up once only
        return {("python_param",), *(path for path in wanted if path[0] == "python_param")}
    read: set[FieldPath] = set()
    with logs.silenced():
        for phase in (pb.TRAIN, pb.TEST):
            with closing(_alone(node, phase, read)) as graph:
                for trace in (trace_fill, _trace_both_ways):
                    if read.issuperset(wanted):
                        return read
                    trace(graph)
    return read


def _is_cut_short(layer: Layer) -> bool:
    """Whether a shape stands in for its source, and so it has not read the fields that open one."""
    if not isinstance(layer, DataLayer) or layer.has_source:
        return False
    return not isinstance(layer, SampleLayer) or is_url(layer.param.source)


def _own_fields(spec: pb.LayerParameter) -> Iterator[tuple[FieldPath, object]]:
    for path, value in changed_fields(spec, without=_WIRING):
        if _ONLY_HOW.isdisjoint(path):
            yield path, value


def _alone(node: Node, phase: int, read: set[FieldPath]) -> Graph:
    """A graph of one twin of the layer, which shares nothing that it could change with the job."""
    layer, context = node.layer, node.layer.context
    job = replace(context.job, dry=True, error_sites=ErrorSites(), warned=set())
    earlier = context.earlier[: context.earlier.index(layer)]
    table = ParameterTable(job, [], {})
    context = replace(context, job=job, phase=phase, parameters=table, earlier=earlier, batch_size=None)
    twin = type(layer)(watched(layer.spec, read), replace(context, previous={}, lenders={}))
    shapes = twin.setup([value.shape for value in node.bottoms])
    tops = tuple(Value(top.name, shape, 1.0) for top, shape in zip(node.tops, shapes, strict=True))
    nodes, net = (Node(twin, node.bottoms, tops),), pb.NetParameter(force_backward=True)
    return Graph(net, twin.context, (twin,), nodes, {}, tops, frozenset())


def _trace_both_ways(graph: Graph) -> None:
    tracer = NetTracer(graph)
    tracer.values = {value: tracer.trace.empty(value.shape) for value in graph.nodes[0].bottoms}
    tracer.forward()
    tracer.backward(Gradients(graph, {}))


def _messages(layer: Layer, unread: list[FieldPath], read: set[FieldPath]) -> list[str]:
    messages = []
    for path in unread:
        ignored = next(path[:length] for length in range(1, len(path) + 1) if path[:length] not in read)
        namesakes = sorted(other for other in read if other[1:] == path[1:] and other[1:])
        if namesakes:
            problem = f"{'.'.join(path)} has no effect; move {path[1]} to {namesakes[0][0]}"
        elif ignored == ("transform_param",) and layer.is_source(layer.spec):
            problem = "transform_param is not applied to the values that it gives; transform them beforehand"
        elif len(ignored) == 1:
            problem = f"{layer.spec.type} does not read {ignored[0]}; remove it, or check the layer's type"
        else:
            problem = f"{'.'.join(ignored)} has no effect, given its type and other fields; remove it"
        messages.append(problem)
    return list(dict.fromkeys(messages))


def fields_for_another_format(subject: Subject) -> Iterator[Finding]:
    for layer in (layer for graph in subject.graphs for layer in subject.streams(graph)):
        shards = layer.loader.dataset.shards if isinstance(layer, SampleLayer) else []
        followed = {field for shard in shards for field in shard.leaves_open}
        for field in filter(layer.spec.data_param.HasField, ("image_field", "label_field", "label_column")):
            if shards and field not in followed:
                yield about_layer(
                    layer, f"{field} has no effect on the format of {shards[0].name}; remove it"
                )


def idle_net_fields(subject: Subject) -> Iterator[Finding]:
    blobs = {name for graph in subject.graphs for name in graph.blobs}
    for spec in (graph.spec for graph in subject.graphs):
        if spec.debug_info:
            yield about_field(spec, "debug_info", "a net's debug_info has no effect; set the solver's")
    if subject.train and subject.solver:  # A net by itself lacks the blobs of the other phase.
        spec = subject.train.spec
        for name in sorted(set(spec.mem_param.exclude_blob) - blobs):
            remedy = suggest(name, blobs) or " Remove it"
            yield about_field(spec, "mem_param", f"exclude_blob: no net has a blob '{name}'.{remedy}")


def decay_mult_without_decay(subject: Subject) -> Iterator[Finding]:
    if not (subject.train and subject.solver) or subject.solver.weight_decay:
        return
    for layer in subject.train.layers:
        if any(each.decay_mult not in (0, 1) for each in layer.parameters):
            yield about_layer(layer, "decay_mult has no effect, as the solver has no weight_decay; set that")


def gradient_asked_for_labels(subject: Subject) -> Iterator[Finding]:
    for node, labels in subject.labels:
        if any(node.layer.spec.propagate_down[node.bottoms.index(labels) :][:1]):
            message = f"'{labels.name}' holds labels, which take no gradient; set its propagate_down to false"
            yield about_layer(node.layer, message)


RULES = (
    unread_fields,
    fields_for_another_format,
    idle_net_fields,
    decay_mult_without_decay,
    gradient_asked_for_labels,
)
