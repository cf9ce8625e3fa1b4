"""Rewrites a net with the layers and fields of BVLC Caffe 1.0 alone. BatchNorm is already folded."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from google.protobuf.message import Message

from caffepy.interchange.model import Array, Model, Names, Step, Wiring
from caffepy.interchange.windows import pooling_window, rounded_up_size
from caffepy.layer_types.rows import EPSILON
from caffepy.schema import pb

_UNCHANGED = {
    *("AbsVal", "ArgMax", "BatchReindex", "Bias", "BNLL", "Concat", "Convolution", "Crop", "Deconvolution"),
    *("Eltwise", "ELU", "Embed", "Exp", "Flatten", "Im2col", "Log", "LRN", "LSTM", "MVN", "Parameter"),
    *("Power", "PReLU", "Reduction", "ReLU", "Reshape", "RNN", "Sigmoid", "Slice", "SPP", "TanH"),
    *("Threshold", "Tile"),
}
_FOR_ONNX_ONLY = {"Attention", "ClassToken", "GELU", "LayerNorm", "MatMul", "Permute"}
_FOR_ONNX_ONLY |= {"BatchReduction", "DetectionOutput", "Interp", "PriorBox", "ROIPooling", "Upsample"}
_KEPT_FOR_ONNX = {*_FOR_ONNX_ONLY, "Clip", "HardSigmoid", "HardSwish", "ReLU6"}
_IDENTITIES = {"Augment", "Dropout", "DropPath", "Gather", "Scatter", "Split"}
_IDENTITIES |= {"DropTokens", "RestoreTokens"}
_IN_PLACE = {"ReLU", "PReLU", "ELU", "Sigmoid", "TanH"}
_SHARE_THEIR_BOTTOM = {"Reshape", "Flatten", "Concat", "Slice"}
_TRAINING_FIELDS = {"param", "propagate_down", "blobs", "engine"}
_FIRST_OWN_FIELD = 10000


class _Rewrite:
    """Collects the stock layers that replace one layer."""

    def __init__(self, model: Model, step: Step, names: Names) -> None:
        self.step, self.layer, self.blobs = step, step.layer, step.blobs
        self.bottoms = list(step.layer.bottom)
        self.in_shape = model.shapes[self.bottoms[0]] if self.bottoms else ()
        self.out_shape = model.shapes[step.layer.top[0]]
        self.steps: list[Step] = []
        self._names = names

    def add(self, kind: str, bottoms: Sequence[str], blobs: Sequence[Array] = (), **fields: Any) -> str:
        return self.add_many(kind, bottoms, 1, blobs, **fields)[0]

    def add_many(
        self, kind: str, bottoms: Sequence[str], count: int, blobs: Sequence[Array] = (), **fields: Any
    ) -> list[str]:
        tops = [self._names.fresh(f"{self.layer.name}_{kind.lower()}") for _ in range(count)]
        layer = pb.LayerParameter(name=tops[0], type=kind, bottom=bottoms, top=tops, **fields)
        self.steps.append(Step(layer, list(blobs)))
        return tops

    def power(self, x: str, **fields: float) -> str:
        return self.add("Power", [x], power_param=fields)

    def reshape(self, x: str, *after_batch: int) -> str:
        return self.add("Reshape", [x], reshape_param={"shape": {"dim": [0, *after_batch]}})

    def keep(self, kind: str = "") -> str:
        """The layer itself, less the fields that BVLC Caffe lacks or only training reads."""
        layer = pb.LayerParameter()
        layer.CopyFrom(self.layer)
        _strip(layer)
        layer.type, layer.origin = kind or layer.type, self.layer.origin
        layer.name = layer.top[0] = self._names.fresh(f"{layer.name}_{layer.type.lower()}")
        layer.bottom[:] = self.bottoms
        self.steps.append(Step(layer, self.blobs))
        return layer.top[0]


_RULES: dict[str, Callable[[_Rewrite], object]] = {}


def _rule(*kinds: str) -> Callable[[Callable[[_Rewrite], object]], None]:
    return lambda rule: _RULES.update(dict.fromkeys(kinds, rule))


def to_stock_layers(model: Model, *, for_onnx: bool) -> None:
    """The last layer of each replacement takes the name and the top of the layer that it replaces."""
    names = Names([*model.shapes, *(step.layer.name for step in model.steps)])
    _remove_identities(model)
    wiring = Wiring(model)
    steps = []
    for step in model.steps:
        rewrite = _Rewrite(model, step, names)
        has_more_tops = any(wiring.readers(top) for top in step.layer.top[1:])
        gives_mask = (
            step.layer.type == "Pooling" and has_more_tops and not step.layer.pooling_param.global_pooling
        )
        if for_onnx and (step.layer.type in _KEPT_FOR_ONNX or gives_mask):
            rewrite.steps.append(step)
        elif step.layer.type in _FOR_ONNX_ONLY:
            raise step.refuse("BVLC Caffe cannot compute it, so it needs an .onnx output")
        elif step.layer.type in _UNCHANGED:
            rewrite.keep()
        elif step.layer.type not in _RULES:
            raise step.refuse("BVLC Caffe has nothing that computes it at inference")
        elif has_more_tops:
            raise step.refuse("its mask needs an .onnx output" if gives_mask else "only its first top can be")
        else:
            _RULES[step.layer.type](rewrite)
        last = rewrite.steps[-1].layer
        last.name, last.top[0] = step.layer.name, step.layer.top[0]
        steps += rewrite.steps
    model.steps = steps


def activate_in_place(model: Model) -> None:
    """Saves Caffe a blob for each activation. Afterwards blobs are no longer written once."""
    wiring = Wiring(model)
    for step in model.steps:
        if step.layer.type in _IN_PLACE and wiring.readers(step.layer.bottom[0]) == 1:
            before = wiring.writer(step.layer.bottom[0])
            if before and before.layer.type not in _SHARE_THEIR_BOTTOM:
                wiring.rename(step.layer.bottom[0], step.layer.top[0])


def _remove_identities(model: Model) -> None:
    wiring = Wiring(model)
    for step in model.steps:
        if _is_identity(step.layer):
            _bypass(model, wiring, step)
    model.steps = [step for step in model.steps if not _is_identity(step.layer)]


def _is_identity(layer: pb.LayerParameter) -> bool:
    param = layer.dropout_param
    acts_in_test = layer.type == "Dropout" and (param.sample_weights_test or not param.scale_train)
    return layer.type in _IDENTITIES and not acts_in_test


def _bypass(model: Model, wiring: Wiring, step: Step) -> None:
    for position, top in enumerate(list(step.layer.top)):
        bottom = step.layer.bottom[min(position, len(step.layer.bottom) - 1)]
        if bottom in model.inputs and top == model.output:
            raise step.refuse("nothing is computed between the input and its top")
        # The later name is the one that an in-place layer's blob had in the prototxt.
        keeps_top = top == model.output or (len(step.layer.top) == 1 and bottom not in model.inputs)
        wiring.rename(*((bottom, top) if keeps_top else (top, bottom)))


def _strip(message: Message) -> None:
    for field, value in message.ListFields():
        if field.number >= _FIRST_OWN_FIELD or field.name in _TRAINING_FIELDS or "filler" in field.name:
            message.ClearField(field.name)
        elif isinstance(value, Message):
            _strip(value)


@_rule("Scale")
def _scale(r: _Rewrite) -> None:
    param = r.layer.scale_param
    if len(r.bottoms) == 1:
        low = param.min_value if param.HasField("min_value") else -np.inf
        high = param.max_value if param.HasField("max_value") else np.inf
        r.blobs[0] = np.clip(r.blobs[0], low, high)
    r.keep()


@_rule("InnerProduct")
def _inner_product(r: _Rewrite) -> None:
    if len(r.bottoms) > 1:
        raise r.step.refuse("its weights come from a bottom")
    if r.layer.inner_product_param.normalize:
        axis = 0 if r.layer.inner_product_param.transpose else 1
        r.blobs[0] = r.blobs[0] / np.sqrt(np.square(r.blobs[0]).sum(axis, keepdims=True) + EPSILON)
    r.keep()


@_rule("DepthwiseConvolution", "ConvolutionDepthwise")
def _depthwise(r: _Rewrite) -> None:
    r.layer.convolution_param.group, r.layer.convolution_param.num_output = r.in_shape[1], r.out_shape[1]
    r.keep("Convolution")


@_rule("Pooling")
def _pooling(r: _Rewrite) -> None:
    param = r.layer.pooling_param
    if param.pool == param.STOCHASTIC:
        raise r.step.refuse("BVLC Caffe has stochastic pooling on GPUs only")
    param.ClearField("round_mode")
    del r.layer.top[1:]
    pooled = r.keep()
    if param.global_pooling:
        return
    window = pooling_window(param)
    for axis, along in enumerate(zip(window.kernel, window.stride, window.pad, strict=True), start=2):
        # Where the layer rounds down, the extra window is computed and cut off.
        if rounded_up_size(r.in_shape[axis], *along, any(window.pad)) > r.out_shape[axis]:
            cut = {"axis": axis, "slice_point": [r.out_shape[axis]]}
            pooled, extra = r.add_many("Slice", [pooled], 2, slice_param=cut)
            r.steps.append(Step(pb.LayerParameter(name=extra, type="Silence", bottom=[extra])))
            pooled = r.power(pooled)


@_rule("Softmax")
def _softmax(r: _Rewrite) -> None:
    if r.layer.softmax_param.temprature != 1:
        r.bottoms = [r.power(r.bottoms[0], scale=1 / r.layer.softmax_param.temprature)]
    r.keep()


@_rule("Swish")
def _swish(r: _Rewrite) -> None:
    gate = r.add("Sigmoid", [r.power(r.bottoms[0], scale=r.layer.swish_param.beta)])
    r.add("Eltwise", [r.bottoms[0], gate], eltwise_param={"operation": "PROD"})


@_rule("Clip")
def _clip(r: _Rewrite) -> None:
    _held_between(r, r.bottoms[0], r.layer.clip_param.min, r.layer.clip_param.max)


@_rule("ReLU6")
def _relu6(r: _Rewrite) -> None:
    leaky = {"negative_slope": r.layer.relu6_param.negative_slope}
    rectified = r.add("ReLU", r.bottoms, relu_param=leaky)
    r.power(_at_least(r, r.power(rectified, scale=-1), -6), scale=-1)


@_rule("Mish")
def _mish(r: _Rewrite) -> None:
    gate = r.add("TanH", [r.add("BNLL", r.bottoms)])
    r.add("Eltwise", [r.bottoms[0], gate], eltwise_param={"operation": "PROD"})


@_rule("Dropout")
def _dropout(r: _Rewrite) -> None:
    if r.layer.dropout_param.sample_weights_test:
        raise r.step.refuse("sample_weights_test makes its result random")
    r.power(r.bottoms[0], scale=1 - r.layer.dropout_param.dropout_ratio)


@_rule("BN")
def _segnet_bn(r: _Rewrite) -> None:
    """Every BN with stored statistics has been folded."""
    if r.layer.bn_param.bn_mode == pb.BNParameter.LEARN:
        raise r.step.refuse("with bn_mode: LEARN a sample's result depends on its batch")
    r.add("Scale", r.bottoms, [blob.ravel() for blob in r.blobs], scale_param={"bias_term": True})


@_rule("HardSigmoid", "HardSwish")
def _hard_gate(r: _Rewrite) -> None:
    gate = _held_between(r, r.power(r.bottoms[0], scale=1 / 6, shift=0.5), 0, 1)
    if r.layer.type == "HardSwish":
        r.add("Eltwise", [r.bottoms[0], gate], eltwise_param={"operation": "PROD"})


def _held_between(r: _Rewrite, x: str, low: float, high: float) -> str:
    return r.power(_at_least(r, r.power(_at_least(r, x, low), scale=-1), -high), scale=-1)


def _at_least(r: _Rewrite, x: str, bound: float) -> str:
    return r.add("Eltwise", [x, r.power(x, scale=0, shift=bound)], eltwise_param={"operation": "MAX"})


@_rule("WeightenEltwise")
def _weighted_sum(r: _Rewrite) -> None:
    r.add("Eltwise", r.bottoms, eltwise_param={"coeff": r.blobs[0].ravel()})


@_rule("Axpy")
def _axpy(r: _Rewrite) -> None:
    gains, x, y = r.bottoms
    r.add("Eltwise", [r.add("Scale", [x, r.add("Flatten", [gains])], scale_param={"axis": 0}), y])


@_rule("ChannelScale")
def _channel_scale(r: _Rewrite) -> None:
    if r.layer.channel_scale_param.do_forward:
        x, gains = r.reshape(r.bottoms[0], r.in_shape[1], -1, 1), r.reshape(r.bottoms[1], 1, -1, 1)
        r.reshape(_times_map(r, x, gains, r.in_shape[1]), *r.out_shape[1:])
    else:
        r.power(r.bottoms[0])


def _times_map(r: _Rewrite, x: str, gains: str, channels: int) -> str:
    """Multiplies every channel of `x` by the one channel of `gains`. OpenCV cannot run a Tile layer."""
    copying = {"num_output": channels, "kernel_size": [1], "bias_term": False}
    tiled = r.add("Convolution", [gains], [np.ones((channels, 1, 1, 1))], convolution_param=copying)
    return r.add("Eltwise", [x, tiled], eltwise_param={"operation": "PROD"})


@_rule("ShuffleChannel")
def _shuffle_channels(r: _Rewrite) -> None:
    groups = r.layer.shuffle_channel_param.group
    parts = r.add_many("Slice", r.bottoms, groups)
    columns = [r.reshape(part, r.in_shape[1] // groups, 1, -1) for part in parts]
    r.reshape(r.add("Concat", columns, concat_param={"axis": 2}), *r.out_shape[1:])


@_rule("Flip")
def _flip(r: _Rewrite) -> None:
    x = r.power(r.bottoms[0])
    for axis, wanted in [(2, r.layer.flip_param.flip_height), (3, r.layer.flip_param.flip_width)]:
        if wanted:
            lines = r.add_many("Slice", [x], r.in_shape[axis], slice_param={"axis": axis})
            x = r.add("Concat", lines[::-1], concat_param={"axis": axis})


@_rule("Normalize", "NormL2")
def _normalize(r: _Rewrite) -> None:
    ssd = r.layer.norm_param if r.blobs else None
    whole_sample = r.layer.type == "NormL2" or (ssd is not None and ssd.across_spatial)
    epsilon = ssd.eps if ssd else 1e-7 if r.layer.type == "NormL2" else EPSILON
    channels = prod(r.in_shape[1:]) if whole_sample else r.in_shape[1]
    x = r.reshape(r.bottoms[0], channels, -1, 1)
    absolute = r.layer.normalize_param.normalize_type == "L1"
    terms = r.add("AbsVal", [x]) if absolute else r.power(x, power=2)
    summing = {"num_output": 1, "kernel_size": [1], "bias_term": False}
    total = r.add("Convolution", [terms], [np.ones((1, channels, 1, 1))], convolution_param=summing)
    inverse = r.power(total, shift=epsilon, power=-1 if absolute else -0.5)
    unit = r.reshape(_times_map(r, x, inverse, channels), *r.out_shape[1:])
    if ssd:
        r.add("Scale", [unit], [np.broadcast_to(r.blobs[0].ravel(), r.in_shape[1])])
