from caffepy.devices import DeviceRequest, planning_target
from caffepy.program import Job
from caffepy.program.ops import ReduceBucket
from caffepy.schema import parse_solver
from caffepy.solver.training import Training

LAYERS = 32
LAYER_BYTES = 256 * 256 * 4


def bucket_sizes(fields):
    """In layers, for a chain of equal ones."""
    net = 'layer { name: "x0" type: "Input" top: "x0" input_param { shape { dim: [2, 256] } } }'
    for k in range(LAYERS):
        net += f"""layer {{ name: "x{k + 1}" type: "InnerProduct" bottom: "x{k}" top: "x{k + 1}"
                   loss_weight: {int(k == LAYERS - 1)}
                   inner_product_param {{ num_output: 256 bias_term: false }} }}"""
    job = Job(planning_target(DeviceRequest("cpu")), ranks=2, dry=True)
    (traced,) = Training(parse_solver(f"net_param {{ {net} }} {fields}"), job).step.passes
    return [op.source.nbytes // LAYER_BYTES for op in traced.program.ops if isinstance(op, ReduceBucket)]


def test_buckets_fill_up_and_then_shrink_so_that_little_is_left_after_backward():
    assert bucket_sizes("comm_batch_size: 2") == [8, 8, 8, 4, 2, 1, 1]
    assert bucket_sizes("comm_batch_size: 16") == [16, 8, 4, 4]


def test_a_net_far_smaller_than_a_bucket_is_sent_in_one():
    assert bucket_sizes("comm_batch_size: 200") == [LAYERS]


def test_layer_wise_sends_each_layer():
    assert bucket_sizes("comm_mode: LAYER_WISE") == [1] * LAYERS
