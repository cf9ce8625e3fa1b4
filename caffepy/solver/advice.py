"""What is checked and said before the first step."""

from caffepy.errors import UserError
from caffepy.schema import pb, where
from caffepy.schema.fields import IN_EPOCHS
from caffepy.solver.epochs import given_epochs
from caffepy.solver.training import Training

_COUNTS = ("max_iter", "display", "snapshot", "test_interval", "richness")
_NUMBERS = ("base_lr", "gamma", "power", "momentum", "momentum2", "weight_decay", "delta", "clip_gradients")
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
    for field, epochs in given_epochs(param).items():
        require(all(0 <= count < float("inf") for count in epochs), IN_EPOCHS[field], "finite, and 0 or more")
    require(min(param.test_iter, default=0) >= 0, "test_iter", "a number of batches, or 0 for every sample")
    require(0 <= param.ema_decay < 1, "ema_decay", "at least 0 and below 1, such as 0.999")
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
