"""Reads an ONNX file. One run in onnxruntime gives every shape, and folds the arithmetic on shapes away."""

from ast import literal_eval
from collections.abc import Collection, Iterable
from math import prod
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from caffepy import comm
from caffepy.errors import UserError
from caffepy.files import open_input
from caffepy.interchange.importing.graph import Graph, Node
from caffepy.interchange.model import LARGEST_FILE, Array, Names, Shape

_TRIALS = 3


class Source:
    """An ONNX file, its graph, and its outputs for a batch that is several times its own."""

    def __init__(self, path: Path, sample_shape: Shape | None, known_ops: Collection[str]) -> None:
        self.path, model = path, _load(path)
        weights = {each.name: each for each in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in weights]
        shapes = {each.name: self._input_shape(each, sample_shape) for each in inputs}
        self.output_names = [each.name for each in model.graph.output]
        nodes = _nodes_on_values(model.graph.node, shapes)
        computed = [name for node in nodes for name in node.outputs if name]
        for name in set(self.output_names).difference(computed):
            raise UserError(f"{path}: output '{name}' is not computed from an input; export without it")

        read = {name for node in nodes for name in node.inputs if name}
        folded = sorted(read.difference(computed, shapes, weights))
        shape_names = _add_shape_nodes(model, computed)
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, [*folded, *shape_names]))
        random = np.random.default_rng(0)
        trials = [
            {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
            for _ in range(_TRIALS)
        ]
        try:
            session = _session(model)
            found = dict(zip(folded + shape_names, session.run(folded + shape_names, trials[0]), strict=True))
            results = [session.run(self.output_names, trial) for trial in trials]
        except Exception as error:  # onnxruntime's errors have no common base.
            if unknown := sorted({node.op for node in nodes}.difference(known_ops)):
                problem = f"caffepy has no layer for {', '.join(unknown)}; export a part of the model without"
                raise UserError(f"{path}: {problem} them") from None
            raise UserError(
                f"{path}: onnxruntime cannot run it on inputs of shape {list(shapes.values())}; check "
                f"--shape, or export it again from a batch of 1. It says: {error}"
            ) from None

        self.inputs = {name: np.concatenate([trial[name] for trial in trials]) for name in shapes}
        self.expected: list[Array] = [np.stack(outputs) for outputs in zip(*results, strict=True)]
        shapes |= {
            name: tuple(found[each].tolist()) for name, each in zip(computed, shape_names, strict=True)
        }
        constants = {name: found[name] for name in folded}
        constants |= {name: numpy_helper.to_array(weights[name]) for name in read.intersection(weights)}
        self.graph = Graph(nodes, list(self.inputs), list(self.output_names), shapes, constants)
        self.opset = max((each.version for each in model.opset_import if not each.domain), default=0)

    def _input_shape(self, value: onnx.ValueInfoProto, sample_shape: Shape | None) -> Shape:
        tensor, place = value.type.tensor_type, f"{self.path}: input '{value.name}'"
        if tensor.elem_type != onnx.TensorProto.FLOAT or not tensor.shape.dim:
            kind = onnx.TensorProto.DataType.Name(tensor.elem_type)
            raise UserError(
                f"{place} is {kind} with {len(tensor.shape.dim)} axes; "
                "export a model that takes a batch of float32"
            )
        samples, *sizes = (max(dim.dim_value, 0) for dim in tensor.shape.dim)
        if not sample_shape and not all(sizes):
            raise UserError(f"{place} has sizes that are left open; give a sample's, as in --shape 3,224,224")
        return (samples or 1, *(sample_shape or sizes))


def _load(path: Path) -> onnx.ModelProto:
    with open_input(path) as file:
        try:
            model = onnx.load_model_from_string(file.read())
        except DecodeError:
            model = onnx.ModelProto()
    if not model.graph.output:
        raise UserError(f"{path}: this is not a whole ONNX model; copy or export it again")
    if sum(4 * prod(each.dims) for each in model.graph.initializer) > LARGEST_FILE:
        raise UserError(
            f"{path}: its weights pass protobuf's limit of 2 GB; export it without its classifier"
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise UserError(
            f"{path}: its weights are in another file, which must lie whole beside it. {error}"
        ) from None
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _nodes_on_values(nodes: Iterable[onnx.NodeProto], inputs: Iterable[str]) -> list[Node]:
    """Those whose results depend on more than the inputs' shapes and types."""
    varying, found = set(inputs), []
    for node in nodes:
        read = [] if node.op_type in ("Shape", "Size") else list(node.input)
        read = read[:1] if node.op_type == "CastLike" else read
        if varying.intersection(read) or any(
            _nodes_on_values(each.g.node, varying) for each in node.attribute
        ):
            varying.update(filter(None, node.output))
            op = f"{node.domain}.{node.op_type}" if node.domain not in ("", "ai.onnx") else node.op_type
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            found.append(Node(op, read, list(node.output), attributes, _module_of(node)))
    return found


def _module_of(node: onnx.NodeProto) -> str:
    # One into which a BatchNorm was folded is said to come from that, so its weights are the better guide.
    if node.op_type in ("Conv", "Gemm") and node.input[1].endswith(".weight"):
        return node.input[1].removesuffix(".weight")
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # The new exporter's: ['', 'a', 'a.b', 'conv2d'].
            return str(["", *literal_eval(entry.value)][-2:][0])
    # The old exporter's names are like /layer1/layer1.0/conv1/Conv.
    scopes = node.name.split("/")[1:-1]
    pairs = zip(scopes, [*scopes[1:], ""], strict=False)
    path = ".".join(scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
    owners = (name.removesuffix(".weight") for name in node.input if name.endswith(".weight"))
    return path or next(owners, "")


def _add_shape_nodes(model: onnx.ModelProto, tensors: list[str]) -> list[str]:
    names = Names(name for node in model.graph.node for name in node.output)
    outputs = [names.fresh(f"shape of {name}") for name in tensors]
    model.graph.node.extend(
        helper.make_node("Shape", [x], [y]) for x, y in zip(tensors, outputs, strict=True)
    )
    return outputs


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = comm.world().threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
