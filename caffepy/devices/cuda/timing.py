"""Times work on the card."""

from collections.abc import Callable

from caffepy.devices.cuda.capture import CudaGraph
from caffepy.devices.cuda.context import Context, Event

_RUNS = 3


def seconds_in_graph(context: Context, queue_work: Callable[[], None]) -> float:
    """Timed in a graph, as it will run: a small op takes the host longer to launch than the GPU to compute.
    The work must have run once. Raises RuntimeError if it cannot be captured."""

    def repeat() -> None:
        for _ in range(_RUNS):
            queue_work()

    graph = CudaGraph(context, repeat)
    start, end = Event(context, timing=True), Event(context, timing=True)
    graph.launch()  # the first launch also uploads the graph
    start.record(context.main)
    graph.launch()
    end.record(context.main)
    end.synchronize()
    return end.seconds_since(start) / _RUNS
