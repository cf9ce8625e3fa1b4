"""Show the devices and the versions of their libraries.

With --self-test, every kind of op and a short training run on the GPU, and are compared with the CPU.
Under mpirun each rank tests its own GPU, and the training also tests the communication between them.

Example:
  caffepy device_query
  caffepy device_query --gpu 1 --self-test
"""

import argparse
from typing import TYPE_CHECKING

from caffepy.cli.flags import gpu_ids

if TYPE_CHECKING:
    from caffepy.devices import DeviceRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", type=gpu_ids, metavar="IDS|all", help="only these GPUs")
    parser.add_argument("--self-test", action="store_true", help="compare the GPU's results with the CPU's")


def run(args: argparse.Namespace) -> None:
    from caffepy import comm
    from caffepy.cli.running import request_devices
    from caffepy.schema import pb

    args.cpu = False
    request = request_devices(args, pb.SolverParameter(solver_mode="GPU")) if args.self_test else None
    text = "\n\n".join("\n".join(lines) for lines in _sections(args))
    if comm.world().rank == 0:
        print(text, flush=True)
    if request:
        _self_test(request)


def _sections(args: argparse.Namespace) -> list[list[str]]:
    from caffepy.devices import open_device, require_gpus
    from caffepy.devices.cuda import discovery, inventory
    from caffepy.errors import UserError
    from caffepy.runtime.opening import device_request

    cpu = [open_device(device_request(cpu=True)).description]
    try:
        count = require_gpus() if args.gpu or args.self_test else discovery.count_gpus()
    except UserError as error:
        if args.gpu or args.self_test:
            raise
        return [cpu, [f"No usable GPU: {error}"]]
    ids = args.gpu if isinstance(args.gpu, list) else range(count)
    for gpu_id in ids:
        discovery.check_id(gpu_id, count)
    return [cpu, *map(inventory.card_lines, ids), inventory.library_lines()]


def _self_test(request: "DeviceRequest") -> None:
    from caffepy.diagnose.self_test import self_test
    from caffepy.errors import UserError

    failures = 0
    for outcome in self_test(request):
        failures += not outcome.passed
        if request.rank == 0 or not outcome.passed:
            rank = f" on rank {request.rank}" * (request.rank > 0)
            print(
                f"{'ok' if outcome.passed else 'FAILED':7}{outcome.name}{rank}: {outcome.remark}", flush=True
            )
    if failures:
        raise UserError(f"{failures} checks failed; do not train on this GPU, and report the lines above")
