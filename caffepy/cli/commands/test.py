"""Score trained weights on a net's test data.

Several ranks divide the batches among them.

Example:
  caffepy test --model train_test.prototxt --weights run_iter_10000.caffemodel --all
"""

import argparse
from contextlib import closing

from caffepy.cli.flags import add_device_flags, add_set_flag, comma_list, positive_int
from caffepy.cli.running import add_state_flags, apply_state_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="the net's prototxt")
    parser.add_argument("--weights", required=True, type=comma_list, metavar="A,B", help="its caffemodels")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--iterations", type=positive_int, metavar="N", help="batches to run (default: 50)")
    extent.add_argument("--all", action="store_true", help="take every sample exactly once")
    add_device_flags(parser)
    add_state_flags(parser)
    add_set_flag(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.diagnose.findings import Subject, warn_of_mistakes
    from caffepy.graph import build_graph
    from caffepy.net import Net
    from caffepy.net.loading import load_weights
    from caffepy.runtime.opening import device_request, open_runtime
    from caffepy.schema import pb, read_net
    from caffepy.solver.testing import Tester, log_test

    if not args.weights:
        args.usage_error("--weights needs a file")
    spec = read_net(args.model, args.settings)
    spec.state.phase = pb.TEST
    runtime = open_runtime(device_request(args.cpu, args.gpu), seed=0)
    net = Net(build_graph(spec, apply_state_flags(args, spec.state), runtime.job)).start(runtime)
    batches = 0 if args.all else args.iterations or 50
    with closing(Tester(net, batches)) as tester:
        load_weights(net.graph, runtime, args.weights)
        warn_of_mistakes(Subject.of_net(net.built, runtime, batches))
        log_test(tester)
