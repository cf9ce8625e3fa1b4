"""Maps the `type` in a prototxt to a layer class."""

import importlib.metadata
import os
import pkgutil
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

from caffepy.errors import UserError
from caffepy.layer_types.base import Layer
from caffepy.schema import pb, unknown, where

_LayerClass = TypeVar("_LayerClass", bound=type[Layer])

_Test = Callable[[pb.LayerParameter], bool]

_classes: dict[str, type[Layer]] = {}
_namesakes: dict[type[Layer], tuple[_Test, type[Layer]]] = {}


def register(*types: str) -> Callable[[_LayerClass], _LayerClass]:
    """A class decorator that makes a layer available under these type names."""

    def add(layer_class: _LayerClass) -> _LayerClass:
        is_built_in = layer_class.__module__.startswith("caffepy.")
        # Built-in types are imported late, and must not displace a user's own version of a fork's layer.
        _classes.update({name: layer_class for name in types if not (is_built_in and name in _classes)})
        return layer_class

    return add


def register_namesake(usual: type[Layer], is_meant: _Test) -> Callable[[_LayerClass], _LayerClass]:
    """A class decorator for another layer of the same type name, which some fields of a prototxt select."""

    def add(layer_class: _LayerClass) -> _LayerClass:
        _namesakes[usual] = (is_meant, layer_class)
        return layer_class

    return add


def layer_classes() -> dict[str, type[Layer]]:
    _import_layers()
    return dict(sorted(_classes.items()))


def with_namesake(usual: type[Layer]) -> list[type[Layer]]:
    return [usual, _namesakes[usual][1]] if usual in _namesakes else [usual]


def layer_class(spec: pb.LayerParameter) -> type[Layer]:
    """For questions about a layer that may never be built, so an unknown type gives the default answers."""
    _import_layers()
    usual = _classes.get(spec.type, Layer)
    if usual not in _namesakes:
        return usual
    is_meant, namesake = _namesakes[usual]
    return namesake if is_meant(spec) else usual


def owner_of(field: str) -> str | None:
    """The first type that has this among its `own_fields`."""
    return next((name for name, each in _classes.items() if field in each.own_fields), None)


def require_known_types(needed: Iterable[pb.LayerParameter], named: Iterable[pb.LayerParameter]) -> None:
    """If one of the `needed` layers has an unknown type, the message lists those among all the `named`."""
    _import_layers()
    if any(spec.type not in _classes for spec in needed):
        raise unknown.refusal(unknown.unknown_types((where(spec), spec) for spec in named))


@cache
def _import_layers() -> None:
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], "caffepy.layer_types."):
        importlib.import_module(module.name)
    for plugin in importlib.metadata.entry_points(group="caffepy.layers"):
        plugin.load()
    for name in filter(None, os.environ.get("CAFFEPY_LAYERS", "").split(",")):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(f"CAFFEPY_LAYERS: {error}; add its folder to PYTHONPATH") from None


unknown.type_lists.append(layer_classes)
