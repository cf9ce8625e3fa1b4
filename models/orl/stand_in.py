"""Writes a small ONNX model with random weights, to stand in for a pretrained one.

Usage: python stand_in.py FILE.onnx
"""

import sys

import numpy as np
import onnx

MODEL = """
<ir_version: 8, opset_import: ["" : 13]>
stand_in (float[N, 3, 48, 48] photo) => (float[N, 64] output) {
    edges = Conv <strides = [4, 4]> (photo, conv1)
    positive_edges = Relu(edges)
    parts = Conv <strides = [2, 2]> (positive_edges, conv2)
    positive_parts = Relu(parts)
    row = Flatten(positive_parts)
    output = MatMul(row, linear)
}
"""
SHAPES = {"conv1": (16, 3, 4, 4), "conv2": (32, 16, 3, 3), "linear": (32 * 5 * 5, 64)}


def main(path: str) -> None:
    model, random = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        weights = random.normal(0, 0.02, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


if __name__ == "__main__":
    main(sys.argv[1])
