"""Work for the main stream, captured once and launched as a whole."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from caffepy.devices.cuda.context import Context


class CudaGraph:
    def __init__(self, context: Context, queue_work: Callable[[], None]) -> None:
        """Runs none of the work. Raises RuntimeError if it cannot be captured."""
        runtime, stream = context.runtime, context.main.handle
        with context.gpu.capture_lock:
            # Relaxed, as other threads go on calling CUDA meanwhile.
            runtime.streamBeginCapture(stream, runtime.streamCaptureModeRelaxed)
            try:
                queue_work()
            except BaseException:
                with suppress(RuntimeError):
                    runtime.graphDestroy(runtime.streamEndCapture(stream))
                raise
            graph = runtime.streamEndCapture(stream)
        try:
            executable = runtime.graphInstantiate(graph)
        finally:
            runtime.graphDestroy(graph)
        context.retire_with(self, partial(runtime.graphExecDestroy, executable))
        self.launch: Callable[[], None] = partial(runtime.graphLaunch, executable, stream)
