"""Import a model that was trained elsewhere, to fine-tune it.

An ONNX file becomes a prototxt and a caffemodel. Nothing is written unless the net gives onnxruntime's
results, at a batch size other than the file's.

With --model, the file is a state dict of insightface's iresnet, mbf or ViT, or of AdaFace's iresnet, and
becomes a caffemodel for the net that `caffepy new` writes.

Example:
  caffepy import resnet18.onnx --output resnet18
  caffepy import backbone.pt --model faces/net.prototxt --output start.caffemodel
"""

import argparse
from dataclasses import replace
from pathlib import Path

from caffepy import logs
from caffepy.cli.flags import add_device_flags, add_set_flag, sample_shape
from caffepy.errors import UserError
from caffepy.extras import require

_STATE_DICTS = (".safetensors", ".pt", ".pth", ".ckpt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="FILE", help="an ONNX file, or a .safetensors or .pt file"
    )
    parser.add_argument(
        "--output", required=True, metavar="NAME", help="writes NAME.caffemodel and, from ONNX, NAME.prototxt"
    )
    parser.add_argument("--model", metavar="NET", help="the prototxt of the net that a state dict is for")
    add_set_flag(parser)
    parser.add_argument(
        "--shape",
        type=sample_shape,
        metavar="C,H,W",
        help="a sample's shape, if an ONNX file leaves it open or a state dict's is not 3,112,112",
    )
    parser.add_argument(
        "--tolerance", type=float, default=1e-4, metavar="V", help="as a share of the largest output (1e-4)"
    )
    add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from caffepy.program import Precision
    from caffepy.runtime.opening import device_request, open_runtime

    suffix = args.source.suffix.lower()
    if suffix in _STATE_DICTS and not args.model:
        args.usage_error(f"a {suffix} file holds weights alone; name their net with --model")
    if suffix == ".onnx" and args.model:
        args.usage_error("an ONNX file brings its own net; remove --model")
    if args.settings and not args.model:
        args.usage_error("--set changes the net of --model; to change an imported net, edit its prototxt")
    runtime = open_runtime(replace(device_request(args.cpu, args.gpu), precision=Precision.FP32), seed=0)
    if runtime.job.rank > 0:
        return
    name = args.output.removesuffix(".prototxt").removesuffix(".caffemodel")
    if args.model:
        from caffepy.interchange.importing.face_nets import import_state_dict

        caffemodel = _unused(f"{name}.caffemodel")
        import_state_dict(args.source, args.model, caffemodel, runtime.job, args.shape, args.settings)
        logs.info(f"Wrote {caffemodel}, with all layers up to the blob 'embedding'")
        return

    require("onnx", extra="onnx")
    require("onnxruntime", extra="onnx")
    from caffepy.interchange.importing.writing import import_onnx

    prototxt, caffemodel = _unused(f"{name}.prototxt"), _unused(f"{name}.caffemodel")
    _, difference = import_onnx(args.source, prototxt, caffemodel, runtime, args.shape, args.tolerance)
    logs.info(
        f"Wrote {prototxt} and {caffemodel}; largest relative difference from onnxruntime: {difference:.1e}"
    )


def _unused(name: str) -> Path:
    """An imported net is there to be edited and trained, so none is replaced."""
    if Path(name).exists():
        raise UserError(f"{name}: this file exists; remove it, or choose another --output")
    return Path(name)
