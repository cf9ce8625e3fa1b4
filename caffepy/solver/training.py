"""All that a solver will run, not yet given a device. The dry run stops here."""

from functools import cached_property

from caffepy.errors import UserError
from caffepy.graph import build_graph
from caffepy.graph.state import lost_in_test
from caffepy.inference.in_training import Verifications
from caffepy.layer_types import Layer
from caffepy.net import Net
from caffepy.program import Job, Shape, Tensor
from caffepy.program.collector import collector_paused
from caffepy.schema import pb, read_net, where
from caffepy.solver.averages import Averages
from caffepy.solver.best import BestSoFar
from caffepy.solver.epochs import count_iterations
from caffepy.solver.patterns import chosen_layers, freeze_weights, with_frozen_statistics
from caffepy.solver.step import Step
from caffepy.solver.undo import Undo, moved_tensors


class Training:
    @collector_paused()
    def __init__(
        self,
        param: pb.SolverParameter,
        job: Job,
        *,
        batch_size: int | None = None,
        sample_shape: Shape | None = None,
        shows_diffs: bool = False,
    ) -> None:
        self.param, self.job = param, job
        spec, state = train_net(param)
        spec = with_frozen_statistics(param, spec)
        built = build_graph(spec, state, job, batch_size=batch_size, sample_shape=sample_shape)
        freeze_weights(param, built)
        if batch_size is None:  # Another is only tried for its memory.
            count_iterations(param, built)
        self.net = Net(built)
        self.net.keeps_everything = param.debug_info
        self.graph = self.net.graph
        self.growing = {layer.name for layer in chosen_layers(param, "grow_weights", built)}
        self.step = Step(param, self.net, shows_diffs=shows_diffs)
        self.averages = Averages(self.graph, param.ema_decay)
        self.verifications = Verifications(param, spec, self.graph)
        self.tests = [self._test_net(spec, state) for spec, state in test_nets(param)]
        self.best = BestSoFar(param, [test.graph for test in self.tests], self.verifications.metrics())

    @cached_property
    def moved_by_steps(self) -> dict[Tensor, Layer]:
        return moved_tensors(self.graph, self.step.passes[0].program)

    @cached_property
    def moved_by_tests(self) -> dict[Tensor, Layer]:
        nets = [*self.tests, *(embedder.net for embedder in self.verifications.embedders.values())]
        return {
            x: layer for net in nets for x, layer in moved_tensors(net.graph, net.compiled().program).items()
        }

    @cached_property
    def undo(self) -> Undo:
        return Undo(self.graph, self.moved_by_steps)

    def _test_net(self, spec: pb.NetParameter, state: pb.NetState) -> Net:
        sample_shape = self.graph.context.sample_shape
        try:
            return Net(build_graph(spec, state, self.job, weights_from=self.graph, sample_shape=sample_shape))
        except UserError as error:
            if not (lost := lost_in_test(spec.layer, self.graph.spec.state, state)):
                raise
            raise UserError(
                f"{error}\nThe test net lacks layer '{lost[0].name}', as it does not get the stage and level "
                "of training; give them in the solver's test_state."
            ) from None


def train_net(param: pb.SolverParameter) -> tuple[pb.NetParameter, pb.NetState]:
    names = ("net", "net_param", "train_net", "train_net_param")
    given = [value for field, value in param.ListFields() if field.name in names]
    if len(given) != 1:
        raise UserError(f"{where(param) or 'solver'}: give exactly one of {', '.join(names)}")
    return _with_state(given[0], pb.TRAIN, param.train_state)


def test_nets(param: pb.SolverParameter) -> list[tuple[pb.NetParameter, pb.NetState]]:
    nets: list[pb.NetParameter | str] = [*param.test_net_param, *param.test_net]
    if param.HasField("net") or param.HasField("net_param"):
        nets += [param.net or param.net_param] * (len(param.test_iter) - len(nets))
    if len(nets) != len(param.test_iter):
        counts = f"{len(param.test_iter)} test_iter for {len(nets)} test net(s)"
        raise UserError(f"{where(param, 'test_iter') or 'solver'}: there are {counts}; give one for each")
    if len(param.test_state) not in (0, len(nets)):
        place = where(param, "test_state") or "solver"
        raise UserError(f"{place}: give one test_state for each of the {len(nets)} test nets, or none")
    states = param.test_state or [pb.NetState()] * len(nets)
    return [_with_state(net, pb.TEST, state) for net, state in zip(nets, states, strict=True)]


def _with_state(
    source: pb.NetParameter | str, phase: pb.Phase, overlay: pb.NetState
) -> tuple[pb.NetParameter, pb.NetState]:
    net = read_net(source) if isinstance(source, str) else source
    state = pb.NetState(phase=phase)
    state.MergeFrom(net.state)
    state.MergeFrom(overlay)
    return net, state
