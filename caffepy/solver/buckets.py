"""The flat gradient buffer, and the slices of it that are reduced together."""

from collections.abc import Mapping
from dataclasses import dataclass

from caffepy.graph import Node
from caffepy.layer_types import Parameter
from caffepy.program import Buffer, Job, Role, Tensor
from caffepy.schema import pb

REQUEST_SLOTS = 4
_ALIGNMENT = 64  # elements
_SMALLEST_SHARE = 16  # of comm_batch_size, for any bucket but the last


@dataclass(frozen=True)
class GradientLayout:
    gradients: dict[Parameter, Tensor]
    buckets: dict[Parameter, Tensor]  # each under the parameter whose gradient completes it
    last_bucket: Tensor  # the rest, ending in the requests
    requests: Tensor  # a few values that every rank learns the sum of, at no extra cost


def lay_out_gradients(
    learned: Mapping[Parameter, Node], param: pb.SolverParameter, job: Job
) -> GradientLayout:
    """`learned` is in backward order, so that each bucket is complete as early as it can be."""
    real = job.target.precision.real
    flat = Buffer("gradients", 0, Role.GRADIENT, persistent=True)
    gradients, buckets = {}, {}
    start = end = 0

    def piece(start: int, end: int) -> Tensor:
        return Tensor(flat, real, (end - start,), (1,), start)

    replicated = [parameter for parameter in learned if parameter.rows is None]
    capacity = param.comm_batch_size * 2**20 / real.itemsize
    remaining = sum(parameter.data.size for parameter in replicated)
    for parameter, following in zip(replicated, [*replicated[1:], None], strict=False):
        data = parameter.data
        gradients[parameter] = Tensor(flat, real, data.shape, data.strides, end)
        end += -(-data.size // _ALIGNMENT) * _ALIGNMENT
        remaining -= data.size
        # Buckets shrink towards the end of backward, where little work is left to hide them behind.
        is_full = end - start >= min(capacity, max(remaining, capacity / _SMALLEST_SHARE))
        ends_layer = following is not None and learned[following] is not learned[parameter]
        if ends_layer and (is_full or param.comm_mode == pb.SolverParameter.LAYER_WISE):
            buckets[parameter], start = piece(start, end), end
    flat.nbytes = (end + _ALIGNMENT) * real.itemsize
    for parameter in learned.keys() - gradients.keys():  # sharded: never reduced
        data = parameter.data
        own = Buffer(f"{parameter.name} gradient", data.nbytes, Role.GRADIENT, True, data.buffer.managed)
        gradients[parameter] = Tensor(own, real, data.shape, data.strides)
    ordered = {parameter: gradients[parameter] for parameter in learned}
    return GradientLayout(ordered, buckets, piece(start, end + _ALIGNMENT), piece(end, end + REQUEST_SLOTS))
