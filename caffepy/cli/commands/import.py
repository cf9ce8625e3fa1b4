"""Import an ONNX model as a prototxt and a caffemodel that can be trained.

Nothing is written unless the net gives onnxruntime's results, at a batch size other than the file's.

Example:
  caffepy import resnet18.onnx --output resnet18
"""

import argparse
from dataclasses import replace
from pathlib import Path

from caffepy import log
from caffepy.cli.flags import add_device_flags, sample_shape
from caffepy.errors import UserError
from caffepy.extras import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="MODEL", help="an ONNX file")
    parser.add_argument(
        "--output", required=True, metavar="NAME", help="writes NAME.prototxt and NAME.caffemodel"
    )
    parser.add_argument(
        "--shape", type=sample_shape, metavar="C,H,W", help="a sample's shape, if the file leaves it open"
    )
    parser.add_argument(
        "--tolerance", type=float, default=1e-4, metavar="V", help="as a share of the largest output (1e-4)"
    )
    add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.program import Precision
    from caffepy.runtime.opening import device_request, open_runtime

    require("onnx", extra="onnx")
    require("onnxruntime", extra="onnx")
    from caffepy.interchange.importing.writing import import_onnx

    runtime = open_runtime(replace(device_request(args.cpu, args.gpu), precision=Precision.FP32), seed=0)
    if runtime.job.rank > 0:
        return
    name = args.output.removesuffix(".prototxt").removesuffix(".caffemodel")
    prototxt, caffemodel = _unused(f"{name}.prototxt"), _unused(f"{name}.caffemodel")
    difference = import_onnx(args.source, prototxt, caffemodel, runtime, args.shape, args.tolerance)
    log.info(
        f"Wrote {prototxt} and {caffemodel}; largest relative difference from onnxruntime: {difference:.1e}"
    )


def _unused(name: str) -> Path:
    """An imported net is there to be edited, so none is replaced."""
    if Path(name).exists():
        raise UserError(f"{name}: this file exists; remove it, or choose another --output")
    return Path(name)
