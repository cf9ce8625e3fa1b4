"""Rewrites that leave results unchanged. Each module here has an `ORDER` and an `apply(graph) -> graph`."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from caffepy.errors import UserError
from caffepy.graph.graph import Graph
from caffepy.program import passes as op_passes


def optimize(graph: Graph) -> Graph:
    """Applies every pass that the net's `disable_pass` does not name."""
    passes, disabled = all_passes(), set(graph.spec.disable_pass)
    names = [*passes, *op_passes.all_passes()]
    if unknown := disabled.difference(names):
        raise UserError(f"disable_pass: there is no pass '{min(unknown)}'; choose from {', '.join(names)}")
    for name, apply in passes.items():
        if name not in disabled:
            graph = apply(graph)
    return graph


@cache
def all_passes() -> dict[str, Callable[[Graph], Graph]]:
    modules = {
        found.name: importlib.import_module(f"{__name__}.{found.name}")
        for found in pkgutil.iter_modules(__path__)
    }
    return {name: modules[name].apply for name in sorted(modules, key=lambda name: modules[name].ORDER)}
