"""pycaffe's `caffe.draw`: a picture with a box for each layer and an octagon for each blob.

The functions named `get_..._label` give text in Graphviz's DOT language, as Caffe's do."""

import copy
from pathlib import Path
from typing import Any

from caffepy.errors import UserError
from caffepy.extras import require
from caffepy.files import StrPath, atomic_file
from caffepy.report.diagram import dot_text
from caffepy.schema import pb, upgrade_net

LAYER_STYLE_DEFAULT = {"shape": "box", "style": "filled", "fillcolor": "#6495ED"}
NEURON_LAYER_STYLE = {"shape": "box", "style": "filled", "fillcolor": "#90EE90"}  # for in-place layers
BLOB_STYLE = {"shape": "octagon", "style": "filled", "fillcolor": "#E0E0E0"}

_CONVOLUTIONS = ("Convolution", "Deconvolution")
_COLOURS = dict.fromkeys(_CONVOLUTIONS, "#FF5050") | {"Pooling": "#FF9900", "InnerProduct": "#CC33FF"}
_DIRECTIONS = ("LR", "RL", "TB", "BT")
_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "gif", "ps", "eps", "dot", "gv", "xdot", "plain", "json")


def draw_net(
    caffe_net: pb.NetParameter,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """The picture, in the format `ext`. Without a phase it shows the layers of both."""
    import pygraphviz

    if ext.lower() not in _FORMATS:
        raise UserError(f"cannot draw a net as '{ext}'; choose one of {', '.join(_FORMATS)}")
    graph = pygraphviz.AGraph(string=_to_dot(caffe_net, rankdir, True, phase, display_lrm))
    return bytes(graph.draw(format=ext.lower(), prog="dot"))


def draw_net_to_file(
    caffe_net: pb.NetParameter,
    filename: StrPath,
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """The name's suffix gives the format."""
    picture = draw_net(caffe_net, rankdir, Path(filename).suffix[1:], phase, display_lrm)
    with atomic_file(filename) as file:
        file.write(picture)


def get_pydot_graph(
    caffe_net: pb.NetParameter,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> Any:
    text = _to_dot(caffe_net, rankdir, label_edges, phase, display_lrm)
    return require("pydot", extra="plot").graph_from_dot_data(text)[0]


def get_layer_label(layer: pb.LayerParameter, rankdir: str, display_lrm: bool = False) -> str:
    """On one line where the net runs up or down. `display_lrm` adds the multipliers of the rate."""
    kind, window = layer.type, {}
    if layer.type in _CONVOLUTIONS:
        conv = layer.convolution_param
        window = {
            "kernel size": [*conv.kernel_size, conv.kernel_h or 1][0],
            "stride": [*conv.stride, conv.stride_h or 1][0],
            "pad": [*conv.pad, conv.pad_h][0],
        }
    elif layer.type == "Pooling":
        pool = layer.pooling_param
        kind = f"{get_pooling_types_dict()[pool.pool]} Pooling"
        window = {"kernel size": pool.kernel_size, "stride": pool.stride, "pad": pool.pad}
    parts = [layer.name, f"({kind})", *(f"{name}: {value}" for name, value in window.items())]
    if display_lrm and layer.param:
        parts.append("lr mult: " + ", ".join(f"{each.lr_mult:g}" for each in layer.param))
    return dot_text([" ".join(parts)] if rankdir in ("TB", "BT") else parts)


def get_edge_label(layer: pb.LayerParameter) -> str:
    """For the edges that leave the layer: its batch size or number of outputs."""
    if layer.type == "Data":
        return f"Batch {layer.data_param.batch_size}"
    if layer.type == "InnerProduct":
        return str(layer.inner_product_param.num_output)
    return str(layer.convolution_param.num_output) if layer.type in _CONVOLUTIONS else '""'


def get_pooling_types_dict() -> dict[int, str]:
    return {number: name for name, number in pb.PoolingParameter.PoolMethod.items()}


def choose_color_by_layertype(layertype: str) -> str:
    return _COLOURS.get(layertype, LAYER_STYLE_DEFAULT["fillcolor"])


def _to_dot(net: pb.NetParameter, rankdir: str, label_edges: bool, phase: int | None, rates: bool) -> str:
    if rankdir not in _DIRECTIONS:
        raise UserError(f"rankdir is '{rankdir}'; choose one of {', '.join(_DIRECTIONS)}")
    upgrade_net(net := copy.deepcopy(net))
    styles, edges = {}, []
    for layer in net.layer:
        if phase is not None and not _is_in_phase(layer, phase):
            continue
        box = get_layer_label(layer, rankdir, rates)
        is_in_place = len(layer.top) == 1 and layer.top == layer.bottom
        coloured = LAYER_STYLE_DEFAULT | {"fillcolor": choose_color_by_layertype(layer.type)}
        styles[box] = NEURON_LAYER_STYLE if is_in_place else coloured
        styles |= {dot_text([blob]): BLOB_STYLE for blob in (*layer.bottom, *layer.top)}
        label = get_edge_label(layer).strip('"') if label_edges else ""
        edges += [f"{dot_text([bottom])} -> {box}" for bottom in layer.bottom]
        edges += [f'{box} -> {dot_text([top])} [label="{label}"]' for top in layer.top]
    nodes = [
        node + " [" + ", ".join(f'{key}="{value}"' for key, value in style.items()) + "]"
        for node, style in styles.items()
    ]
    return "\n".join(
        [f"digraph {dot_text([net.name or 'Net'])} {{", f"rankdir={rankdir}", *nodes, *edges, "}"]
    )


def _is_in_phase(layer: pb.LayerParameter, phase: int) -> bool:
    """In any stage and at any level."""
    if layer.include:
        return any(rule.phase == phase or not rule.HasField("phase") for rule in layer.include)
    return pb.NetStateRule(phase=pb.Phase.Name(phase)) not in layer.exclude
