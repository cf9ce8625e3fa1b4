"""Time each layer of a net, or whole training steps.

With --solver, steps include the update, the wait for data and communication. Nothing is saved.

Example:
  caffepy time --model train_test.prototxt --iterations 20
  mpirun -np 4 caffepy time --solver solver.prototxt --trace steps.json
"""

import argparse
from contextlib import closing

from caffepy.cli.flags import add_device_flags, add_set_flag, positive_int
from caffepy.cli.running import add_state_flags, apply_state_flags, request_devices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", metavar="FILE", help="a net's prototxt")
    subject.add_argument("--solver", metavar="FILE", help="a solver's prototxt")
    parser.add_argument("--iterations", type=positive_int, default=50, metavar="N", help="(default: 50)")
    parser.add_argument("--phase", choices=("TRAIN", "TEST"), default="TRAIN", help="of --model")
    parser.add_argument("--weights", metavar="A,B", help="caffemodels to load first")
    parser.add_argument("--trace", metavar="FILE", help="write a timeline for Perfetto or chrome://tracing")
    add_device_flags(parser)
    add_state_flags(parser)
    add_set_flag(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy import comm
    from caffepy.files import require_writable

    if args.trace and comm.world().rank == 0:
        require_writable(str(args.trace))
    (_time_solver if args.solver else _time_model)(args)


def _time_solver(args: argparse.Namespace) -> None:
    from caffepy.diagnose.timing import time_solver
    from caffepy.schema import read_solver
    from caffepy.solver.solver import Solver
    from caffepy.text import decoded

    if args.phase != "TRAIN":
        args.usage_error("--phase goes with --model; a solver's steps are always in the TRAIN phase")
    param = read_solver(args.solver, args.settings)
    if args.weights:
        param.weights[:] = [decoded(args.weights)]
    apply_state_flags(args, param.train_state)
    with closing(Solver(param, request_devices(args, param))) as solver:
        time_solver(solver, args.iterations, args.trace)


def _time_model(args: argparse.Namespace) -> None:
    from caffepy.diagnose.timing import time_net
    from caffepy.graph import build_graph
    from caffepy.net import Net
    from caffepy.net.loading import load_weights
    from caffepy.runtime.opening import device_request, open_runtime
    from caffepy.schema import pb, read_net

    spec = read_net(args.model, args.settings)
    spec.state.phase = pb.TRAIN if args.phase == "TRAIN" else pb.TEST
    runtime = open_runtime(device_request(args.cpu, args.gpu), seed=0)
    with closing(Net(build_graph(spec, apply_state_flags(args, spec.state), runtime.job))) as net:
        net.start(runtime)
        if args.weights:
            load_weights(net.graph, runtime, args.weights.split(","))
        time_net(net, args.iterations, args.trace)
