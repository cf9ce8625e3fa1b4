"""One training iteration as programs: forward, backward, reduction and update."""

from caffepy.graph import Graph, NetTracer, TracedPass
from caffepy.graph.gradients import Gradients, learned_parameters
from caffepy.layer_types.parameters import Parameter, Rows
from caffepy.program import Role, Tensor, Trace
from caffepy.program.ops import AwaitBuckets, ReduceBucket, Stage
from caffepy.schema import pb
from caffepy.solver.buckets import REQUEST_SLOTS, lay_out_gradients
from caffepy.solver.updates import Updater


class Step:
    def __init__(self, param: pb.SolverParameter, graph: Graph) -> None:
        self._param, self._graph, self._job = param, graph, graph.context.job
        real = self._job.target.precision.real
        self.updater = Updater(param, graph)
        # This rank's loss at iteration i is in slot i % average_loss.
        self.recent_losses = Tensor.allocate("losses", (param.average_loss,), real, Role.SOLVER_STATE)
        # With several ranks, the sum of what each wrote here is in layout.requests after the step.
        self.requests = Tensor.allocate("requests", (REQUEST_SLOTS,), real, Role.SOLVER_STATE)
        stored = {p: node for p, node in learned_parameters(graph).items() if not self._updates_early(p)}
        self.layout = lay_out_gradients(stored, param, self._job)
        kinds = [(index == 0, index == param.iter_size - 1) for index in range(param.iter_size)]
        traced = {kind: self._trace(*kind) for kind in dict.fromkeys(kinds)}
        self.passes = [traced[kind] for kind in kinds]  # run in turn

    def _updates_early(self, parameter: Parameter) -> bool:
        """Whether it is updated the moment its gradient is known, which then needs no lasting memory."""
        param = self._param
        needs_others = param.clip_gradients >= 0 or param.iter_size > 1 or param.snapshot_diff
        return not needs_others and (self._job.ranks == 1 or parameter.rows is not None)

    def _trace(self, is_first: bool, is_last: bool) -> TracedPass:
        tracer = NetTracer(self._graph)
        t = tracer.trace
        t.kernel(
            "record_loss",
            1,
            loss=tracer.forward(),
            clock=self._job.clock,
            recent=self.recent_losses,
            window=self._param.average_loss,
            adds=not is_first,
            share=1 / self._param.iter_size,
            **t.error_site(lambda *_: "the loss is not finite; try a lower base_lr"),
        )
        on_complete = self._on_complete if is_last else lambda *_: None
        stored = self.layout.gradients
        tracer.backward(
            Gradients(self._graph, stored, adds=not is_first, on_complete=on_complete, on_rows=self._on_rows)
        )
        if is_last:
            self._update_stored(t)
        return tracer.finish()

    def _on_complete(self, t: Trace, parameter: Parameter, gradient: Tensor) -> None:
        t.stage = Stage.UPDATE
        if self._updates_early(parameter):
            self.updater.update(t, parameter, gradient)
        elif self._job.ranks > 1 and (bucket := self.layout.buckets.get(parameter)):
            t.emit(ReduceBucket(bucket, bucket))
        t.stage = Stage.BACKWARD

    def _on_rows(self, t: Trace, parameter: Parameter, rows: Rows, gradient: Tensor) -> None:
        t.stage = Stage.UPDATE
        self.updater.update_rows(t, parameter, rows, gradient)
        t.stage = Stage.BACKWARD

    def _update_stored(self, t: Trace) -> None:
        layout = self.layout
        t.layer, t.node, t.stage = "", -1, Stage.UPDATE
        if self._job.ranks > 1:
            t.copy(self.requests, layout.requests)
            t.emit(ReduceBucket(layout.last_bucket, layout.last_bucket))
            t.emit(AwaitBuckets([*layout.buckets.values(), layout.last_bucket]))
        clip = self.updater.clip_factor(t, layout.gradients)
        for parameter, gradient in layout.gradients.items():
            self.updater.update(t, parameter, gradient, clip, keep_step=self._param.snapshot_diff)
