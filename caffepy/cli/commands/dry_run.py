"""Show the memory and the work of each rank of a job, without running it.

Needs no GPU, no MPI and no weights. A --model in TRAIN is planned for SGD with momentum.

Example:
  caffepy dry-run --solver solver.prototxt --ranks 8 --gpu 0 --device-memory 80G
"""

import argparse
import json
import re
from dataclasses import replace

from caffepy.cli.flags import add_device_flags, add_set_flag, positive_int, sample_shape
from caffepy.cli.running import add_state_flags, apply_state_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--solver", metavar="FILE", help="the solver to plan, with its test nets")
    subject.add_argument("--model", metavar="FILE", help="a net to plan by itself")
    parser.add_argument("--phase", choices=("TRAIN", "TEST"), default="TRAIN", help="of --model (TRAIN)")
    parser.add_argument(
        "--ranks", type=positive_int, metavar="N", help="ranks in the job (one for each --gpu id)"
    )
    add_state_flags(parser)
    add_set_flag(parser)
    add_device_flags(parser)
    parser.add_argument(
        "--card", type=str.lower, metavar="NAME", help="a100, h100 or h200: model a step's time on that GPU"
    )
    parser.add_argument(
        "--device-memory", type=_size, metavar="SIZE", help="such as 80G: find the largest batch"
    )
    parser.add_argument(
        "--input-shape", type=sample_shape, metavar="C,H,W", help="stands in for data that is absent"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--plot", metavar="FILE", help="draw buffer lifetimes against offsets")


def run(args: argparse.Namespace) -> None:
    from caffepy.devices import planning_target
    from caffepy.diagnose import summary
    from caffepy.diagnose.dry_run import DryRun
    from caffepy.diagnose.work import CARDS
    from caffepy.runtime.opening import device_request
    from caffepy.schema import pb, read_net, read_solver
    from caffepy.solver.memory.budget import advice
    from caffepy.solver.memory.footprint import size_text
    from caffepy.solver.preflight import check_solver

    if args.solver and args.phase == "TEST":
        args.usage_error("--phase TEST goes with --model; a solver's test nets are always counted")
    if args.card is not None and args.card not in CARDS:
        args.usage_error(f"--card is one of {', '.join(CARDS)}, not '{args.card}'")
    if args.card and args.cpu:
        args.usage_error("--card plans for a GPU; leave out --cpu")
    card = CARDS.get(args.card)
    if args.solver:
        solver = read_solver(args.solver, args.settings)
        check_solver(solver)
    else:
        solver = pb.SolverParameter(net_param=read_net(args.model, args.settings), momentum=0.9)
    request = device_request(args.cpu, args.gpu, solver)
    if card:
        request = replace(request, mode="gpu")
    ranks = args.ranks or (len(args.gpu) if isinstance(args.gpu, list) else request.ranks)
    threads = max(1, request.threads * request.ranks // ranks)
    target = planning_target(replace(request, threads=threads))
    net = solver.net_param if args.phase == "TEST" else None
    apply_state_flags(args, net.state if net else solver.train_state)
    plan = DryRun(net or solver, target, ranks, args.input_shape)
    footprint = plan.footprint(checks_run=bool(args.solver))
    report, text = summary.as_json(footprint, card), summary.as_table(footprint, card)
    if limit := args.device_memory:
        report["max_batch_size"] = batch = plan.max_batch_size(limit, footprint.host_tables)
        report["advice"] = tips = advice(footprint, limit) if footprint.peak > limit else []
        text += f"\n\nIn {size_text(limit)}, "
        text += f"the largest batch that fits is {batch:,} a rank." if batch else "no batch fits."
        text += "".join(f"\n  {tip}" for tip in tips)
    if request.rank == 0:
        if args.plot:
            summary.plot_plan(footprint, args.plot)
        print(json.dumps(report, indent=2) if args.json else text)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:i?B)?", text, re.IGNORECASE)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a size with its unit, such as 80G or 512M, not '{text}'")
    return int(float(match[1]) * (1 << 10 * (1 + "KMGT".index(match[2].upper()))))
