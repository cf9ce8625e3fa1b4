"""Draw a net, with the shapes of its blobs.

In-place layers share the box of the layer before them. Write .svg for a picture, or .dot for Graphviz.

Example:
  caffepy draw net.prototxt net.svg
"""

import argparse
from pathlib import Path

from caffepy import logs
from caffepy.cli.flags import add_set_flag, sample_shape
from caffepy.cli.running import add_state_flags, apply_state_flags
from caffepy.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help="a prototxt")
    parser.add_argument("output", metavar="FILE", type=Path, help="a .svg or .dot file")
    parser.add_argument("--phase", type=str.upper, choices=["TRAIN", "TEST"], default="TRAIN")
    add_state_flags(parser)
    add_set_flag(parser)
    parser.add_argument("--input-shape", type=sample_shape, metavar="C,H,W", help="stands in for absent data")


def run(args: argparse.Namespace) -> None:
    import caffepy.net  # noqa: F401 (registers Teacher)
    from caffepy.devices import DeviceRequest, planning_target
    from caffepy.files import write_text
    from caffepy.graph import build_graph
    from caffepy.graph.state import filter_net
    from caffepy.program import Job
    from caffepy.report.diagram import Diagram
    from caffepy.schema import pb, read_net

    suffix = args.output.suffix.lower()
    if suffix not in (".svg", ".dot"):
        args.usage_error(f"FILE must end in .svg or .dot, not '{args.output.name}'")
    net = read_net(args.net, args.settings)
    net.state.MergeFrom(apply_state_flags(args, pb.NetState(phase=args.phase)))
    layers = filter_net(net, net.state).layer
    if not layers:
        raise UserError(f"{args.net}: it has no layers in this phase; check --phase, --stage and --level")
    job = Job(planning_target(DeviceRequest("cpu")), dry=True)
    shapes = {}
    try:
        graph = build_graph(net, net.state, job, sample_shape=args.input_shape)
        graph.close()
        shapes = {name: value.shape for name, value in graph.blobs.items()}
    except UserError as error:  # A picture helps most with a net that does not build.
        logs.warning(f"Drawing without shapes: {error}")
    diagram = Diagram(layers, shapes)
    write_text(args.output, diagram.to_svg() if suffix == ".svg" else diagram.to_dot())
