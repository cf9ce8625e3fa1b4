"""Store a teacher's outputs for every training sample, for the SoftTargets layer to read back.

By default the blob is stored as it is: logits for KnowledgeDistillation, or features to mimic.
With --temperature or --top-k it is taken for logits, and probabilities are stored.

Example:
  caffepy soft_targets --model big.prototxt --weights big.caffemodel --blob fc --top-k 5 --output top.h5
"""

import argparse
import math

from caffepy.cli.flags import add_device_flags, add_set_flag, comma_list, positive_int
from caffepy.cli.running import add_state_flags, apply_state_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, help="the teacher, with a data layer for the student's data"
    )
    parser.add_argument(
        "--weights", required=True, type=comma_list, metavar="A,B", help="the trained weights"
    )
    parser.add_argument("--blob", required=True, help="the teacher's output")
    parser.add_argument("--top-k", type=positive_int, metavar="K", help="keep only the K likeliest classes")
    parser.add_argument("--temperature", type=float, metavar="T", help="divides the logits; 1 with --top-k")
    parser.add_argument("--output", required=True, metavar="F.h5", help="the file to write")
    parser.add_argument(
        "--phase", choices=["TRAIN", "TEST"], default="TRAIN", help="whose data layer to read"
    )
    add_state_flags(parser)
    add_set_flag(parser)
    add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.temperature is not None and not 0 < args.temperature < math.inf:
        args.usage_error("--temperature must be above 0")

    from caffepy.inference.soft_targets import Form, store_soft_targets
    from caffepy.runtime.opening import device_request, open_runtime
    from caffepy.schema import pb

    state = apply_state_flags(args, pb.NetState())
    state.phase = pb.TRAIN if args.phase == "TRAIN" else pb.TEST
    runtime = open_runtime(device_request(args.cpu, args.gpu), seed=0)
    form = Form(args.top_k, args.temperature)
    store_soft_targets(args.model, args.weights, args.blob, state, form, args.output, runtime, args.settings)
