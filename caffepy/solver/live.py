"""A training iteration on a LiveNet."""

from collections.abc import Callable

import numpy as np

from caffepy.graph.gradients import learned_parameters
from caffepy.graph.live import LiveNet, new_gradient
from caffepy.program import Role, Tensor, Trace
from caffepy.program.ops import AwaitBuckets, ReduceBucket, Stage
from caffepy.runtime import Runtime
from caffepy.solver.training import Training


class LiveStep:
    """Reduces the same buckets as the compiled step, so a rank can change over to it by itself."""

    def __init__(self, training: Training, runtime: Runtime) -> None:
        self._param, self._step, self._runtime = training.param, training.step, runtime
        stored = self._step.layout.gradients
        self.net = LiveNet(training.graph, runtime, lambda each: stored.get(each) or new_gradient(each))
        self.on_start: Callable[[], None] = lambda: None
        self.on_gradients_ready: Callable[[], None] = lambda: None
        self._gradients = {each: self.net.gradients[each] for each in learned_parameters(self.net.graph)}
        self._loss = Tensor.allocate("loss", (), runtime.job.target.precision.real, Role.SOLVER_STATE)
        self._clear, self._record, self._update = (
            runtime.load(self._traced(part).program())
            for part in (self._trace_clearing, self._trace_record, self._trace_update)
        )

    def run(self, feed: Callable[[int], None]) -> None:
        """`feed(index)` sets the clock and the data of each of the `iter_size` passes."""
        self._clear.run()
        self.net.written.update(gradient.buffer for gradient in self._gradients.values())
        self.on_start()
        losses = []
        for index in range(self._param.iter_size):
            feed(index)
            self.net.forward()
            losses.append(self.net.loss())
            self.net.backward()
        self._runtime.memory.write(self._loss, np.mean(losses))
        self._record.run()
        self.on_gradients_ready()
        self.update()

    def update(self) -> None:
        """Afterwards the parameters' gradients hold the steps taken, as in Caffe."""
        self._update.run()
        for parameter, gradient in self._gradients.items():
            self.net.written |= {parameter.data.buffer, gradient.buffer}

    def _traced(self, part: Callable[[Trace], None]) -> Trace:
        t = Trace(self._runtime.job, replicas=self._runtime.job.ranks)
        t.stage = Stage.UPDATE
        part(t)
        return t

    def _trace_clearing(self, t: Trace) -> None:
        for gradient in self._gradients.values():
            t.fill(gradient)

    def _trace_record(self, t: Trace) -> None:
        recent, site = self._step.recent_losses, t.error_site(lambda *_: "the loss is not finite")
        window = {"clock": t.job.clock, "recent": recent, "window": recent.size}
        t.kernel("record_loss", 1, loss=self._loss, share=1, **window, **site)

    def _trace_update(self, t: Trace) -> None:
        layout, updater = self._step.layout, self._step.updater
        if t.job.ranks > 1:
            t.copy(self._step.requests, layout.requests)
            buckets = [*layout.buckets.values(), layout.last_bucket]
            for bucket in buckets:
                t.emit(ReduceBucket(bucket, bucket))
            t.emit(AwaitBuckets(buckets))
        clip = updater.clip_factor(t, self._gradients)
        for parameter, gradient in self._gradients.items():
            updater.update(t, parameter, gradient, clip, keep_step=True)
