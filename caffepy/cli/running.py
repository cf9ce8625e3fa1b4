"""What the commands that run a net or a solver have in common."""

import argparse
import sys
from typing import TYPE_CHECKING

from caffepy.cli.flags import add_set_flag, comma_list

if TYPE_CHECKING:
    from caffepy.devices import DeviceRequest
    from caffepy.schema import pb


def add_state_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--level", type=level, help="the level that the layers' rules are matched against")
    parser.add_argument("--stage", type=comma_list, default=[], metavar="A,B", help="the stages, likewise")


def level(text: str) -> int:
    if abs(int(text)) >= 2**31:
        raise ValueError(text)
    return int(text)


def apply_state_flags(args: argparse.Namespace, state: "pb.NetState") -> "pb.NetState":
    if args.level is not None:
        state.level = args.level
    state.stage.extend(args.stage)
    return state


def add_solver_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--solver", required=True, metavar="FILE", help="the solver's prototxt")
    parser.add_argument("--weights", type=comma_list, metavar="A,B", help="caffemodels to start from")
    parser.add_argument(
        "--skip-weights", type=comma_list, default=[], metavar="A,B", help="layers not to take from them"
    )
    add_set_flag(parser)


def solver_from(args: argparse.Namespace) -> "pb.SolverParameter":
    """The solver's file, with the flags of `add_solver_flags` and `add_state_flags` laid over it."""
    from caffepy.schema import read_solver
    from caffepy.text import decoded

    param = read_solver(args.solver, args.settings)
    if args.weights:
        param.weights[:] = map(decoded, args.weights)  # A field holds text, and a file's name need not be.
    param.skip_weights.extend(args.skip_weights)
    apply_state_flags(args, param.train_state)
    return param


def request_devices(args: argparse.Namespace, solver: "pb.SolverParameter") -> "DeviceRequest":
    """Started alone but given several GPUs, the command starts over with a rank for each."""
    from caffepy.comm.launcher import may_relaunch, relaunch
    from caffepy.devices import selection
    from caffepy.runtime.opening import device_request

    request = device_request(args.cpu, args.gpu, solver)
    if request.mode != "cpu" and may_relaunch() and (request.all_gpus or len(request.gpu_ids) > 1):
        present = selection.gpu_count()
        if present and (ranks := len(request.gpu_ids) or present) > 1:
            relaunch(ranks, ["-m", "caffepy", *sys.argv[1:]])
    return request
