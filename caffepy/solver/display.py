"""A net's outputs as Caffe logs them."""

from collections.abc import Iterator, Mapping

import numpy as np

from caffepy.graph import Graph


def output_texts(graph: Graph, outputs: Mapping[str, np.ndarray], weighted: bool = True) -> Iterator[str]:
    """ "name = value" for each element of each output."""
    for name, values in outputs.items():
        weight = graph.blob(name).loss_weight * weighted
        for value in values.ravel().tolist():
            yield f"{name} = {value:g}" + (f" (* {weight:g} = {weight * value:g} loss)" if weight else "")


def output_lines(net: str, graph: Graph, outputs: Mapping[str, np.ndarray]) -> list[str]:
    return [f"    {net} net output #{k}: {text}" for k, text in enumerate(output_texts(graph, outputs))]


def scalars(outputs: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: float(values.item()) for name, values in outputs.items() if values.size == 1}
