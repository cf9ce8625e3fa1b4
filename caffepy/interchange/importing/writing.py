"""Turns an ONNX file into a net, and publishes that only once it has given onnxruntime's results."""

from pathlib import Path

import numpy as np

from caffepy import __version__
from caffepy.errors import UserError
from caffepy.files import atomic_path
from caffepy.graph import build_graph
from caffepy.interchange.importing.patterns import PARTS, join_functions
from caffepy.interchange.importing.reading import Source
from caffepy.interchange.importing.rules import RULES
from caffepy.interchange.importing.tokens import join_attention
from caffepy.interchange.importing.translation import Translation
from caffepy.interchange.model import Model, Shape
from caffepy.net import Net
from caffepy.net.loading import require_weights
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb
from caffepy.schema.wrapping import to_wrapped_text
from caffepy.weights import write_caffemodel

_HEADER = f"""\
# Imported from ONNX by caffepy {__version__}. It takes a batch of any size, prepared as for the original.
# To train it, put a data layer in place of the Input layer, add a loss, and give the caffemodel as --weights.
"""
_ONE_SAMPLE_AT_A_TIME = "Check that the model was exported in eval mode, with the batch as its first axis"


def import_onnx(
    path: Path,
    prototxt: Path,
    caffemodel: Path,
    runtime: Runtime,
    sample_shape: Shape | None,
    tolerance: float,
) -> tuple[Model, float]:
    """Gives what it wrote, and the largest difference from onnxruntime as a share of the largest output."""
    source = Source(path, sample_shape, {*RULES, *PARTS})
    graph = source.graph
    join_functions(graph, source.opset)
    join_attention(graph)
    net_name = prototxt.stem.encode(errors="replace").decode()  # A file's name need not be UTF-8.
    translation = Translation(graph, source.output_names)
    try:
        translation.run(RULES)
        model = Model(net_name, graph.inputs, source.output_names[0], translation.steps, graph.shapes)
        net = model.net()
        text = _HEADER + to_wrapped_text(net)
        with atomic_path(prototxt) as net_draft, atomic_path(caffemodel) as weights_draft:
            net_draft.write_text(text, encoding="utf-8")
            write_caffemodel(weights_draft, net, model.weights())
            return model, _check(parse_net(text), weights_draft, source, runtime, tolerance)
    except UserError as error:
        raise UserError(f"{path}: nothing was written. {error}") from None


def _check(spec: pb.NetParameter, weights: Path, source: Source, runtime: Runtime, tolerance: float) -> float:
    """The batch is larger than the file's, which shows that its size is free."""
    shapes = {name: values.shape for name, values in source.inputs.items()}
    try:
        graph = build_graph(
            spec, pb.NetState(phase=pb.TEST), runtime.job, keep=source.output_names, input_shapes=shapes
        )
    except UserError as error:
        raise UserError(
            f"The net cannot take another batch size ({error}). {_ONE_SAMPLE_AT_A_TIME}"
        ) from None
    net = Net(graph).start(runtime)
    for match in require_weights(net.graph, [weights]):  # The log has no use for a draft's name.
        match.load(runtime)
    net.predict(source.inputs, source.output_names[0])
    differences = []
    for name, expected in zip(source.output_names, source.expected, strict=True):
        if not np.isfinite(expected).all():
            raise UserError(
                f"Output '{name}' holds NaN or infinite values on random input; check the weights"
            )
        result = net.read(name)
        if result.size != expected.size:
            raise UserError(f"Output '{name}' does not grow with the batch. {_ONE_SAMPLE_AT_A_TIME}")
        largest = max(float(np.abs(expected).max()), 1e-30)
        differences.append(float(np.abs(result.ravel() - expected.ravel()).max()) / largest)
        if not differences[-1] <= tolerance:
            raise UserError(
                f"Output '{name}' differs from onnxruntime's by {differences[-1]:.2g} of its largest value. "
                f"{_ONE_SAMPLE_AT_A_TIME} or, if that is only rounding, raise --tolerance"
            )
    return max(differences)
