"""The programs of one training iteration: forward, backward, reduction and update."""

from collections import Counter, deque
from functools import cache, cached_property, partial

from caffepy.graph.gradients import Gradients, learned_parameters, learning_values, values_under_a_loss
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

LOSS_NOT_FINITE = "the loss is not finite; try a lower base_lr"
FAILED_ELSEWHERE = "the step has failed on the host, or on another rank"
_FAILURE_SLOT = 2  # among the requests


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
        self.updated_early = self._choose_early_updates()
        stored = {p: node for p, node in learned_parameters(net.graph).items() if p not in self.updated_early}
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

    def _choose_early_updates(self) -> set[Parameter]:
        """Those updated the moment their gradient is known, which then needs no lasting memory."""
        param, graph, is_alone = self._param, self._net.graph, self._job.ranks == 1
        rate_awaits_loss = param.lr_policy == "plateau"
        if param.iter_size > 1 or self._shows_diffs or rate_awaits_loss:
            return set()
        # An exception in a layer's backward must not find the step half applied, on any rank.
        in_backward = learning_values(graph) & values_under_a_loss(graph)
        may_raise = [n for n in graph.nodes if n.layer.runs_user_code and not in_backward.isdisjoint(n.tops)]
        if not may_raise:
            safe = set(graph.nodes)
        else:
            safe = set(graph.nodes[: graph.nodes.index(may_raise[0]) * is_alone])
        users = Counter(each.owner for layer in graph.layers for each in layer.parameters)
        return {
            parameter
            for parameter, node in learned_parameters(graph).items()
            if node in safe
            and users[parameter] == 1
            and (is_alone or parameter.rows is not None)
            and not self.updater.is_clipped(parameter)
        }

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
            **t.error_site(lambda *_: LOSS_NOT_FINITE),
        )
        if begins_pass and self.updated_early and self._job.ranks > 1:  # A shard cannot wait for the buckets.
            self._hear_failure(t, t.all_reduce(self._tell_failure(t, t.empty((1,), t.real))))
        if clears and begins_pass and not tracer.is_whole:
            self._clear(t)
        unreduced, complete = deque(self.layout.gradients), set[Parameter]()

        def on_complete(t: Trace, parameter: Parameter, gradient: Tensor) -> None:
            t.stage = Stage.UPDATE
            if parameter in self.updated_early:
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

    def _tell_failure(self, t: Trace, flag: Tensor) -> Tensor:
        t.kernel("tell_failure", 1, errors=self._job.errors, flag=flag)
        return flag

    def _hear_failure(self, t: Trace, flag: Tensor) -> None:
        t.kernel("hear_failure", 1, flag=flag, **t.error_site(lambda *_: FAILED_ELSEWHERE))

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
            failures = self._tell_failure(t, layout.requests.narrow(0, _FAILURE_SLOT, 1))
            t.emit(ReduceBucket(layout.last_bucket, layout.last_bucket))
            t.emit(AwaitBuckets([*layout.buckets.values(), layout.last_bucket]))
            self._hear_failure(t, failures)
        clip = self.updater.clip_factor(t, layout.gradients)
        for parameter, gradient in layout.gradients.items():
            self.updater.update(t, parameter, gradient, clip, keep_step=self._shows_diffs)

    def _load(self, t: Trace) -> Executable:
        program = passes.optimize(t.program(), self._job.target, self._net.graph.spec.disable_pass)
        return self._net.runtime.load(program)
