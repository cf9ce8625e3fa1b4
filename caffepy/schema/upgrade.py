"""Rewrites the spellings of older Caffes into today's, in place."""

from typing import Any

from caffepy.errors import UserError
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema.origin import where
from caffepy.schema.upgrade_v0 import upgrade_v0_layers

# V1 types that are not simply their enum's name in CamelCase.
_V1_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "NONE": "",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# V1's parallel lists, and the field of ParamSpec that each became.
_V1_PARAMS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOLVER_TYPES = ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"]


def upgrade_net(net: pb.NetParameter) -> None:
    if net.layers:
        if net.layer:
            raise _error(net, "layers", "the net mixes 'layer' and the older 'layers' blocks; use one kind.")
        upgrade_v0_layers(net)
        for old in net.layers:
            _upgrade_v1_layer(old, net.layer.add())
        net.ClearField("layers")
    _upgrade_inputs(net)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:  # Statistics are never learned.
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
        _upgrade_holes(layer)


def upgrade_solver(solver: pb.SolverParameter) -> None:
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise _error(
                solver, "solver_type", "both 'type' and the older 'solver_type' are set; keep 'type'."
            )
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")
    inline = [getattr(solver, name) for name in ("net_param", "train_net_param") if solver.HasField(name)]
    for net in [*inline, *solver.test_net_param]:
        upgrade_net(net)


def _upgrade_v1_layer(old: pb.V1LayerParameter, layer: pb.LayerParameter) -> None:
    for field, value in old.ListFields():
        if field.name == "type":
            name = pb.V1LayerParameter.LayerType.Name(value)
            layer.type = _V1_TYPES.get(name, name.title().replace("_", ""))
        elif field.name in _V1_PARAMS:
            layer.param.extend(pb.ParamSpec() for _ in range(len(value) - len(layer.param)))
            for spec, entry in zip(layer.param, value, strict=False):
                setattr(spec, _V1_PARAMS[field.name], entry)
        else:
            layer.MergeFrom(pb.LayerParameter(**{field.name: value}))

    source: Any
    for source in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for name in ("scale", "mean_file", "crop_size", "mirror"):
            if source.HasField(name):
                setattr(layer.transform_param, name, getattr(source, name))
                source.ClearField(name)


def _upgrade_holes(layer: pb.LayerParameter) -> None:
    """DeepLab's name for dilation."""
    param = layer.convolution_param
    given = list(filter(param.HasField, ("hole", "hole_h", "hole_w")))
    if not given:
        return
    if param.dilation or given not in (["hole"], ["hole_h", "hole_w"]):
        remedy = "give only one of dilation, hole, and the pair of hole_h and hole_w"
        raise UserError(f"{where(layer) or 'net'}: layer {layer.name[:100]!r}: {remedy}.")
    for name in given:
        param.dilation.append(getattr(param, name))
        param.ClearField(name)


def _upgrade_inputs(net: pb.NetParameter) -> None:
    """`input` fields become an Input layer. As in Caffe, they are dropped if they come with no shapes."""
    dims, count = list(net.input_dim), len(net.input)
    if dims and net.input_shape:
        raise _error(net, "input_dim", "both input_dim and input_shape are given; keep one kind.")
    if dims and len(dims) != 4 * count:
        raise _error(net, "input_dim", f"{len(dims)} input_dim for {count} input; give four for each input.")
    if net.input_shape and len(net.input_shape) != count:
        raise _error(
            net, "input_shape", f"{len(net.input_shape)} input_shape for {count} input; give one each."
        )
    shapes = net.input_shape or [
        pb.BlobShape(dim=dims[start : start + 4]) for start in range(0, len(dims), 4)
    ]
    if shapes:
        layer = pb.LayerParameter(name="input", type="Input", top=net.input, input_param={"shape": shapes})
        if place := where(net, "input"):
            layer.origin = place
        net.layer.insert(0, layer)
    del net.input[:], net.input_dim[:], net.input_shape[:]


def _error(message: pb.NetParameter | pb.SolverParameter, field: str, problem: str) -> UserError:
    return UserError(f"{where(message, field) or field}: {problem}")
