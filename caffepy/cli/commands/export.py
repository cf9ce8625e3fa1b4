"""Export a trained net to ONNX, or to the layers of stock Caffe.

The net is cut at --blob, BatchNorm is folded into the weights, and the preprocessing is recorded. Nothing is
written unless the export gives the net's own results. A .caffemodel gets its .prototxt beside it.

Example:
  caffepy export --model net.prototxt --weights faces.caffemodel --blob embedding --output faces.onnx
"""

import argparse
from dataclasses import replace
from pathlib import Path

from caffepy import logs
from caffepy.cli.backbone_flags import add_backbone_flags, backbone_from
from caffepy.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_backbone_flags(parser)
    parser.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help="a .onnx or .caffemodel file"
    )
    parser.add_argument(
        "--raw-input",
        action="store_true",
        help="put the mean and scale inside, so the export takes 0-255 pixels",
    )
    parser.add_argument(
        "--tolerance", type=float, default=1e-4, metavar="V", help="as a share of the largest output (1e-4)"
    )


def run(args: argparse.Namespace) -> None:
    from caffepy.files import require_writable
    from caffepy.interchange.exporting import Export
    from caffepy.program import Precision
    from caffepy.runtime.opening import device_request, open_runtime

    outputs = _outputs(args)
    runtime = open_runtime(replace(device_request(args.cpu, args.gpu), precision=Precision.FP32), seed=0)
    if runtime.job.rank > 0:
        return
    for output in outputs:
        require_writable(str(output))
    export = Export(
        backbone_from(args, runtime.job),
        args.weights,
        runtime,
        raw_input=args.raw_input,
        tolerance=args.tolerance,
    )
    difference = export.write_onnx(*outputs) if len(outputs) == 1 else export.write_caffe(*outputs)
    logs.info(f"Preprocessing: {export.preprocessing.as_json()}")
    logs.info(
        f"Wrote {' and '.join(map(str, outputs))}; largest relative difference from the net: {difference:.1e}"
    )


def _outputs(args: argparse.Namespace) -> list[Path]:
    suffix = args.output.suffix.lower()
    if suffix not in (".onnx", ".caffemodel"):
        args.usage_error(f"--output must end in .onnx or .caffemodel, not '{args.output.name}'")
    outputs = [args.output] if suffix == ".onnx" else [args.output, args.output.with_suffix(".prototxt")]
    for output in outputs:
        if output.resolve() in [Path(source).resolve() for source in (args.model, *args.weights)]:
            raise UserError(f"{output}: the export would replace its own source; choose another --output")
    return outputs
