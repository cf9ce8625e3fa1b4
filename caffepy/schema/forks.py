"""The layer types and fields of Caffe's forks that are known and refused. docs/caffe.md lists the same."""

from typing import Any, NamedTuple


class Refused(NamedTuple):
    """Names are separated by spaces. A field whose name says little comes after its block's, and a dot."""

    fork: str
    types: str = ""
    fields: str = ""
    advice: str = ""  # a whole sentence


_FACE_FORK = "the MPI face fork"

REFUSED = (
    Refused(
        "SSD's Caffe",
        "AnnotatedData MultiBoxLoss DetectionEvaluate",
        "eval_type ap_version show_per_class_result resize_param distort_param expand_param noise_param "
        "emit_constraint crop_h crop_w",
        "An SSD cannot be trained here, but its deploy net runs.",
    ),
    Refused(
        "SSD's Caffe",
        fields="video_type video_file skip_frames video_data_param.device_id",
        advice="Its VideoData reads a camera or a film; give the frames to a deploy net.",
    ),
    Refused("RefineDet's Caffe", fields="objectness_score"),
    Refused(
        "OpenCV's reader of Caffe files",
        "Proposal",
        "normalized_bbox prior_box_param.offset_h prior_box_param.offset_w",
    ),
    Refused("R-FCN's Caffe", "PSROIPooling BoxAnnotatorOHEM SmoothL1LossOHEM SoftmaxWithLossOHEM"),
    Refused("the YOLO ports", "Reorg Region RegionLoss YoloDetectionOutput Yolov3 Yolov3DetectionOutput"),
    Refused("detection forks of Caffe", "CReLU DeformableConvolution ROIAlign"),
    Refused("SegNet's Caffe", "DenseImageData", advice="HDF5Data can give a label for each pixel."),
    Refused("DeepLab's Caffe", "ImageSegData SegAccuracy DenseCRF MatRead MatWrite", "strict_dim"),
    Refused(
        "PSPNet's first files",
        "HoleConvolution",
        "bn_param.moving_average bn_param.decay",
        "Its later prototxts run.",
    ),
    Refused(
        _FACE_FORK,
        "HierarchicalSoftmaxWithLoss",
        advice="It is broken there: each pass adds the sigmoids of the one before to its logits. "
        "For many classes, use InnerProductSoftmaxWithLoss or LightSoftmaxWithLoss.",
    ),
    Refused(
        _FACE_FORK,
        "TriRegData",
        advice="It is broken there: it writes past its buffer in every batch. "
        "Use TripletData for the groups, and RegressionData for the vectors.",
    ),
    Refused("the MPI forks of Caffe", "SegData", "group_id dilation_h dilation_w"),
    Refused(
        "face-recognition forks of Caffe",
        "FocalLoss NoiseTolerantFR TripletLoss",
        "inter_class_param contrast_brightness_adjustment min_contrast max_contrast max_color_shift "
        "smooth_filtering max_smooth apply_probability",
    ),
    Refused(
        "NVIDIA's Caffe",
        fields="larc larc_eta larc_policy rampup_interval rampup_lr min_lr scale_bias",
    ),
    Refused(
        "NVIDIA's Caffe",
        fields="forward_type backward_type forward_math backward_math default_forward_type "
        "default_backward_type default_forward_math default_backward_math solver_data_type "
        "global_grad_scale global_grad_scale_adaptive",
        advice="The solver's precision chooses the arithmetic.",
    ),
    Refused("Intel's Caffe", fields="avg_include_pad compile_net_state quantization_param"),
)


def refused_type(name: str) -> Refused | None:
    """In today's spelling, or as in a V1 file: IMAGE_SEG_DATA."""
    plain = name.replace("_", "").lower()
    return next((each for each in REFUSED if plain in each.types.lower().split()), None)


def is_idle(layer: Any, field: str) -> bool:
    """Whether a refused field can be passed over. SSD resizes by this one only the boxes that it saves."""
    return field == "resize_param" and layer is not None and layer.type == "DetectionOutput"


def refused_field(block: str, name: str) -> Refused | None:
    return next((each for each in REFUSED if {name, f"{block}.{name}"} & set(each.fields.split())), None)
