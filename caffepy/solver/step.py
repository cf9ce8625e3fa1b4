"""The programs of one training iteration: forward, backward, reduction and update."""

from collections import Counter, deque
from functools import cache, cached_property, partial

from caffepy.graph.gradients import Gradients, learned_parameters
from caffepy.layer_types.parameters import Parameter, Rows
from caffepy.net import Net
from caffepy.net.programs import Compiled
from caffepy.net.stretch import StretchTracer, TraceBackward
from caffepy.program import Role, Tensor, Trace, passes
from caffepy.program.ops import AwaitBuckets, ReduceBucket, Stage
from caffepy.runtime import Executable
from caffepy.schema import pb
from caffepy.solver.buckets import REQUEST_SLOTS, lay_out_gradients
from caffepy.solver.updates import Updater


class Step:
    def __init__(self, param: pb.SolverParameter, net: Net, *, shows_diffs: bool = False) -> None:
        """With `shows_diffs`, every gradient is stored and, as in Caffe, the update leaves its step there."""
        self._param, self._net, self._job = param, net, net.graph.context.job
        self._shows_diffs = shows_diffs or param.snapshot_diff or param.debug_info
        real = self._job.target.precision.real
        self.updater = Updater(param, net.graph)
        # This rank's loss at iteration i is in slot i % average_loss.
        self.recent_losses = Tensor.allocate("losses", (param.average_loss,), real, Role.SOLVER_STATE)
        # With several ranks, the sum of what each wrote here is in layout.requests after the step.
        self.requests = Tensor.allocate("requests", (REQUEST_SLOTS,), real, Role.SOLVER_STATE)
        self._users = Counter(each.owner for layer in net.graph.layers for each in layer.parameters)
        stored = {p: node for p, node in learned_parameters(net.graph).items() if not self._updates_early(p)}
        self.layout = lay_out_gradients(stored, param, self._job)
        self._backward = cache(lambda **kind: partial(self._trace, **kind))  # A program's key holds it.

    @property
    def passes(self) -> list[Compiled]:
        """Those that a step runs in turn, at the present shapes."""
        return [self._net.compiled(self.backward(index)) for index in range(self._param.iter_size)]

    def backward(self, index: int, *, is_open: bool = False) -> TraceBackward:
        """Of a step's pass. An open step leaves `clearing` and `update` to be run before and after it."""
        is_first, is_last = index == 0, index == self._param.iter_size - 1
        return self._backward(
            is_first=is_first, clears=is_first and not is_open, updates=is_last and not is_open
        )

    def forget_programs(self) -> None:
        """For a solver whose fields have changed."""
        self._backward.cache_clear()
        vars(self).pop("update", None)

    @cached_property
    def clearing(self) -> Executable:
        t = Trace(self._job)
        self._clear(t)
        return self._load(t)

    @cached_property
    def update(self) -> Executable:
        t = Trace(self._job, replicas=self._job.ranks)
        self._update_stored(t, deque(self.layout.gradients))
        return self._load(t)

    def _updates_early(self, parameter: Parameter) -> bool:
        """Whether it is updated the moment its gradient is known, which then needs no lasting memory."""
        param = self._param
        needs_others = param.clip_gradients >= 0 or param.iter_size > 1 or self._users[parameter] > 1
        is_reduced = self._job.ranks > 1 and parameter.rows is None
        return not (needs_others or is_reduced or self._shows_diffs)

    def _trace(self, tracer: StretchTracer, *, is_first: bool, clears: bool, updates: bool) -> None:
        """Backward takes the stretches of a cut net from the last to the first."""
        t, layers = tracer.trace, tracer.stretch.layers
        begins_pass, ends_pass = layers.stop == self._net.whole.stop, layers.start == 0
        t.stage = Stage.BACKWARD
        t.kernel(
            "record_loss",
            1,
            loss=tracer.loss(),
            clock=self._job.clock,
            recent=self.recent_losses,
            window=self._param.average_loss,
            adds=not (is_first and begins_pass),
            share=1 / self._param.iter_size,
            **t.error_site(lambda *_: "the loss is not finite; try a lower base_lr"),
        )
        if clears and begins_pass and not tracer.is_whole:
            self._clear(t)
        unreduced, complete = deque(self.layout.gradients), set[Parameter]()

        def on_complete(t: Trace, parameter: Parameter, gradient: Tensor) -> None:
            t.stage = Stage.UPDATE
            if self._updates_early(parameter):
                self.updater.update(t, parameter, gradient)
            elif updates and tracer.is_whole:
                # Ranks that keep other blobs fuse other layers, but must reduce in one order.
                complete.add(parameter)
                while unreduced and unreduced[0] in complete:
                    self._reduce_up_to(t, unreduced.popleft())
            t.stage = Stage.BACKWARD

        stored, adds = self.layout.gradients, not (clears and tracer.is_whole)
        tracer.backward(
            Gradients(tracer.graph, stored, adds=adds, on_complete=on_complete, on_rows=self._on_rows)
        )
        if updates and ends_pass:
            self._update_stored(t, unreduced)

    def _on_rows(self, t: Trace, parameter: Parameter, rows: Rows, gradient: Tensor) -> None:
        t.stage = Stage.UPDATE
        self.updater.update_rows(t, parameter, rows, gradient)
        t.stage = Stage.BACKWARD

    def _clear(self, t: Trace) -> None:
        for gradient in self.layout.gradients.values():
            t.fill(gradient)

    def _reduce_up_to(self, t: Trace, parameter: Parameter) -> None:
        if self._job.ranks > 1 and (bucket := self.layout.buckets.get(parameter)):
            t.emit(ReduceBucket(bucket, bucket))

    def _update_stored(self, t: Trace, unreduced: deque[Parameter]) -> None:
        layout = self.layout
        t.layer, t.node, t.stage = "", -1, Stage.UPDATE
        for parameter in unreduced:
            self._reduce_up_to(t, parameter)
        if self._job.ranks > 1:
            t.copy(self.requests, layout.requests)
            t.emit(ReduceBucket(layout.last_bucket, layout.last_bucket))
            t.emit(AwaitBuckets([*layout.buckets.values(), layout.last_bucket]))
        clip = self.updater.clip_factor(t, layout.gradients)
        for parameter, gradient in layout.gradients.items():
            self.updater.update(t, parameter, gradient, clip, keep_step=self._shows_diffs)

    def _load(self, t: Trace) -> Executable:
        program = passes.optimize(t.program(), self._job.target, self._net.graph.spec.disable_pass)
        return self._net.runtime.load(program)
