"""The flags of the commands that cut a trained net at a blob: verify and export."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from caffepy.cli.flags import add_device_flags, add_set_flag, comma_list, number, numbers, sample_shape
from caffepy.cli.running import add_state_flags, apply_state_flags
from caffepy.errors import UserError

if TYPE_CHECKING:
    from caffepy.inference.backbone import Backbone
    from caffepy.program import Job


def add_backbone_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="NET", help="a training or deploy prototxt")
    parser.add_argument(
        "--weights", type=comma_list, default=[], metavar="FILE", help="the trained caffemodel"
    )
    parser.add_argument(
        "--blob", required=True, help="the blob at which the net is cut, such as its embedding"
    )
    add_state_flags(parser)
    add_set_flag(parser)
    add_device_flags(parser)
    group = parser.add_argument_group("preprocessing (by default that of the net's data layer)")
    group.add_argument("--mean", type=numbers, metavar="V", help="subtracted: one value, or one per channel")
    group.add_argument("--scale", type=number, metavar="V", help="then multiplied; replaces std_value too")
    group.add_argument("--rgb", action="store_true", default=None, help="the net takes RGB, not BGR")
    group.add_argument(
        "--input-shape", type=sample_shape, metavar="C,H,W", help="a stored sample's, if the data is absent"
    )


def backbone_from(args: argparse.Namespace, job: "Job") -> "Backbone":
    from caffepy.inference.backbone import Backbone, UnknownShape
    from caffepy.net.freezing import read_frozen
    from caffepy.schema import pb

    frozen = read_frozen(
        args.model, [args.blob], apply_state_flags(args, pb.NetState()), settings=args.settings
    )
    try:
        backbone = Backbone.of(frozen, args.blob, job, args.input_shape)
    except UnknownShape as error:
        raise UserError(
            f"{error}\nOnly the input's shape is needed: --input-shape C,H,W can give it."
        ) from None
    return replace(backbone, preprocessing=backbone.preprocessing.overridden(args.mean, args.scale, args.rgb))
