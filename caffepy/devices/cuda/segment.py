"""A run of ops, replayed as one CUDA graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from caffepy import logs
from caffepy.devices.cuda.capture import CudaGraph
from caffepy.devices.cuda.context import Context, Launch


@dataclass(frozen=True)
class BoundOp:
    launches: list[Launch]
    aside: bool = False
    joins: bool = False


class Segment:
    """The first run goes op by op, which lets the libraries set themselves up. The second is captured."""

    def __init__(self, context: Context, ops: Sequence[BoundOp], *, capture: bool) -> None:
        self._context = context
        self._ops = ops
        self._capture = capture
        self._runs = 0
        self._graph: CudaGraph | None = None

    def __call__(self) -> None:
        self._context.activate()
        self._runs += 1
        if self._capture and self._runs == 2:
            self._graph = self._record()
        if self._graph is None:
            self._launch_each()
        else:
            self._graph.launch()

    def _launch_each(self) -> None:
        main, side = self._context.main, self._context.side
        side_is_behind, side_has_work = True, False
        for op in self._ops:
            if op.joins:
                if side_has_work:
                    main.follow(side)
                side_has_work = False
            elif op.aside:
                if side_is_behind:
                    side.follow(main)
                side_is_behind, side_has_work = False, True
            else:
                side_is_behind = True
            for launch in op.launches:
                launch(side if op.aside else main)
        if side_has_work:
            main.follow(side)

    def _record(self) -> CudaGraph | None:
        try:
            return CudaGraph(self._context, self._launch_each)
        except RuntimeError as error:
            logs.warning(
                f"Launching kernels one by one, as they cannot be captured in a CUDA graph ({error})"
            )
            return None
