"""What is checked and said before the first step."""

from collections.abc import Collection, Iterator

from caffepy.errors import UserError, suggest
from caffepy.graph.gradients import learned_parameters
from caffepy.layer_types import Layer
from caffepy.layer_types.base import layer_error
from caffepy.schema import pb, where
from caffepy.solver.training import Training

_COUNTS = ("max_iter", "display", "snapshot", "test_interval", "richness")
_NUMBERS = ("base_lr", "gamma", "power", "momentum", "momentum2", "weight_decay", "delta", "clip_gradients")
_TRANSFORMS = ("scale", "mean_value", "std_value", "rgb")
_FEWEST_SAMPLES_TO_NORMALISE = 4
_MOST_TO_ACCUMULATE = 10**6


def about(param: pb.SolverParameter, field: str, message: str) -> str:
    return f"{where(param, field) or 'solver'}: {message}"


def check_fields(param: pb.SolverParameter) -> None:
    def require(condition: bool, field: str, demand: str) -> None:
        if not condition:
            raise UserError(about(param, field, f"{field} must be {demand}"))

    for field in _COUNTS:
        require(getattr(param, field) >= 0, field, "0 or more")
    for field in _NUMBERS:
        require(abs(getattr(param, field)) < float("inf"), field, "a finite number")
    require(min(param.test_iter, default=0) >= 0, "test_iter", "a number of batches, or 0 for every sample")
    require(param.comm_timeout >= 1, "comm_timeout", "1 second or more")
    require(param.comm_batch_size > 0, "comm_batch_size", "above 0")
    for field in ("iter_size", "average_loss"):
        require(
            1 <= getattr(param, field) <= _MOST_TO_ACCUMULATE, field, f"from 1 to {_MOST_TO_ACCUMULATE:,}"
        )


def batch_summary(training: Training) -> str | None:
    if not (sources := training.graph.data_layers):
        return None
    size, ranks, passes = sources[0].batch_size, training.job.ranks, training.param.iter_size
    factors = f"{size}" + f" x {ranks} ranks" * (ranks > 1) + f" x iter_size {passes}" * (passes > 1)
    total = size * ranks * passes
    summary = f"Each update learns from {total} samples" + f" ({factors})" * (total > size)
    summary += f"; an epoch of {sources[0].length} takes {sources[0].length / total:g} updates"
    if normalisers := [layer for layer in training.graph.layers if layer.uses_batch_statistics]:
        spans = sorted({size * (ranks if layer.shares_statistics else 1) for layer in normalisers})
        summary += f"; batch normalisation sees {' or '.join(map(str, spans))} at a time"
    return summary


def likely_mistakes(training: Training, loaded: Collection[str]) -> Iterator[str]:
    """Set-ups that are legal but seldom meant. The `loaded` layers have trained weights."""
    yield from _in_solver(training.param)
    yield from _in_train_net(training, loaded)
    yield from _in_test_nets(training)


def _in_solver(param: pb.SolverParameter) -> Iterator[str]:
    if param.base_lr <= 0:
        yield about(param, "base_lr", f"base_lr is {param.base_lr:g}; only a positive rate lowers the loss.")
    if param.type.startswith("Adam") and not param.HasField("momentum"):
        yield about(
            param, "type", f"{param.type}'s beta1 is `momentum`, which is 0 unless set; 0.9 is usual."
        )
    if param.type in ("SGD", "Nesterov") and param.momentum >= 1:
        yield about(param, "momentum", "a momentum of 1 or more never dies away; 0.9 is usual.")
    if param.lr_policy in ("step", "multistep", "exp") and param.gamma > 1:
        yield about(param, "gamma", "a gamma above 1 makes the rate grow.")
    if param.lr_policy == "multistep" and list(param.stepvalue) != sorted(param.stepvalue):
        yield about(param, "stepvalue", "the stepvalues are not in rising order, so some will act late.")
    if param.stepvalue and param.lr_policy != "multistep":
        yield about(param, "stepvalue", 'stepvalue has no effect unless lr_policy is "multistep".')
    if 0 < param.max_iter < param.warmup_iter:
        yield about(param, "warmup_iter", "the run ends before its warm-up does.")
    if param.clip_gradients == 0:
        yield about(param, "clip_gradients", "a limit of 0 erases every gradient; remove it to clip nothing.")
    if (param.test_iter or param.verification) and not param.test_interval:
        yield about(param, "test_iter", "nothing will be tested, as test_interval is not set.")
    if param.debug_info:
        yield about(param, "debug_info", "debug_info keeps every blob, which costs memory and speed.")


def _in_train_net(training: Training, loaded: Collection[str]) -> Iterator[str]:
    graph = training.graph
    learned = learned_parameters(graph)
    if not any(top.loss_weight for node in graph.nodes for top in node.tops):
        yield "The train net has no loss, so it cannot learn; add a loss layer or a loss_weight."
    elif not learned:
        yield "The train net has no parameter to learn; check lr_mult."
    blobs = {name for net in (graph, *(test.graph for test in training.tests)) for name in net.blobs}
    for name in sorted(set(graph.spec.mem_param.exclude_blob) - blobs):
        yield f"exclude_blob: no net has a blob '{name}'.{suggest(name, blobs)}"
    fresh = [layer for layer in graph.layers if layer.name not in loaded]
    zeroed = list(filter(_lacks_weight_filler, fresh))
    # One such layer on top of others learns well enough.
    if len(zeroed) > 1:
        yield _about_layers(
            zeroed, 'the weights start at 0 and will not learn; add weight_filler { type: "msra" }'
        )
    untrained = [layer for layer in fresh if layer.spec.batch_norm_param.use_global_stats]
    if untrained:
        yield _about_layers(untrained, "use_global_stats is set, but no statistics were loaded; remove it")
    if graph.data_layers and graph.data_layers[0].batch_size < _FEWEST_SAMPLES_TO_NORMALISE:
        alone = [x for x in graph.layers if x.uses_batch_statistics and not x.shares_statistics]
        if alone:
            size = graph.data_layers[0].batch_size
            remedy = "raise batch_size, or set sync: true or use_global_stats: true"
            yield _about_layers(alone, f"statistics of {size} sample(s) are mostly noise; {remedy}")


def _in_test_nets(training: Training) -> Iterator[str]:
    trained_on = {source.name: source.spec.transform_param for source in training.graph.data_layers}
    for test, batches in zip(training.tests, training.param.test_iter, strict=True):
        for source in test.graph.data_layers:
            if batches and (tested := batches * source.batch_size) % source.length:
                yield _about_layers(
                    [source],
                    f"a test takes {tested} samples from a set of {source.length}; "
                    "test_iter: 0 would take each exactly once",
                )
            if (theirs := trained_on.get(source.name)) is not None:
                ours = source.spec.transform_param
                if differing := [
                    name for name in _TRANSFORMS if getattr(ours, name) != getattr(theirs, name)
                ]:
                    yield _about_layers([source], f"{differing[0]} differs between training and testing")
        if unfrozen := [layer for layer in test.graph.layers if layer.uses_batch_statistics]:
            yield _about_layers(unfrozen, "test batches will change the statistics; remove use_global_stats")


def _lacks_weight_filler(layer: Layer) -> bool:
    return layer.gives == "logits" and any(not weight.filler.ListFields() for weight in layer.parameters[:1])


def _about_layers(layers: list[Layer], message: str) -> str:
    others = f" The same goes for {len(layers) - 1} more layer(s)." if len(layers) > 1 else ""
    return f"{layer_error(layers[0].spec, message)}.{others}"
