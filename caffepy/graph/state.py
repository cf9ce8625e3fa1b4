"""Which layers belong to a phase, level and set of stages."""

from collections.abc import Iterable

from caffepy.layer_types.base import layer_error
from caffepy.schema import pb


def filter_net(net: pb.NetParameter, state: pb.NetState) -> pb.NetParameter:
    filtered = pb.NetParameter()
    filtered.CopyFrom(net)
    filtered.state.CopyFrom(state)
    del filtered.layer[:]
    filtered.layer.extend(layer for layer in net.layer if _is_included(layer, state))
    return filtered


def named_stages(net: pb.NetParameter) -> frozenset[str]:
    rules = (rule for layer in net.layer for rule in (*layer.include, *layer.exclude))
    return frozenset(stage for rule in rules for stage in (*rule.stage, *rule.not_stage))


def lost_in_test(
    layers: Iterable[pb.LayerParameter], training: pb.NetState, testing: pb.NetState
) -> list[pb.LayerParameter]:
    """Those that a test net would have too, if it had the stages and level of training."""
    wanted = pb.NetState(phase=testing.phase, level=training.level, stage=training.stage)
    return [layer for layer in layers if _is_included(layer, wanted) and not _is_included(layer, testing)]


def _is_included(layer: pb.LayerParameter, state: pb.NetState) -> bool:
    if layer.include and layer.exclude:
        raise layer_error(layer, "use `include` rules or `exclude` rules, not both")
    if layer.include:
        return any(_matches(rule, state) for rule in layer.include)
    return not any(_matches(rule, state) for rule in layer.exclude)


def _matches(rule: pb.NetStateRule, state: pb.NetState) -> bool:
    stages = set(state.stage)
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and stages.issuperset(rule.stage)
        and stages.isdisjoint(rule.not_stage)
    )
