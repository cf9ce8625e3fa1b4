"""Lays the PATH=VALUE settings of a command line over a net, or over a solver and its nets."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from caffepy import logs
from caffepy.errors import UserError, suggest
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema import hints
from caffepy.schema.fields import IN_EPOCHS, Field, fields_of
from caffepy.schema.parser import parse_field
from caffepy.schema.tokens import Token
from caffepy.text import decoded
from caffepy.urls import without_secrets

_STEP = re.compile(r"(?P<name>.*?)(?:\[(?P<index>[0-9]{1,9})\])?", re.DOTALL)


class Setting(NamedTuple):
    path: str
    value: str

    @staticmethod
    def of(text: str) -> "Setting":
        path, _, value = decoded(text).partition("=")
        return Setting(path.strip(), value.strip())

    def __str__(self) -> str:
        return without_secrets(f"--set {self.path}={self.value}")

    def error(self, problem: str) -> UserError:
        return UserError(f"{self}: {problem}")

    def is_for(self, message: Any) -> bool:
        """Whether the path starts at a field. That of a layer named "power" does not, in a solver."""
        first, *rest = self.path.split(".")
        field = fields_of(message).get(_name_and_index(first)[0])
        return field is not None and (field.kind == "message" or not rest)


def set_in_solver(solver: pb.SolverParameter, setting: Setting) -> None:
    for twins in IN_EPOCHS.items():
        if setting.path in twins:  # Either replaces the other.
            for field in twins:
                solver.ClearField(field)
    _assign(solver, setting.path, setting)
    logs.info(f"Applied {setting}")


def set_in_nets(
    nets: Sequence[pb.NetParameter], setting: Setting, solver: pb.SolverParameter | None = None
) -> None:
    """In every layer that the path names or, failing that, in each net's own field."""
    layers, path = _named_layers(nets, setting)
    if not layers and not setting.is_for(pb.NetParameter):
        raise _unknown(nets, setting, solver)
    for message in layers or nets:
        _assign(message, path, setting)
    logs.info(f"Applied {setting}" + f" to {len(layers)} layers" * (len(layers) > 1))


def _named_layers(nets: Sequence[pb.NetParameter], setting: Setting) -> tuple[list[Any], str]:
    """The layers, and the rest of the path. A name may hold dots, so the longest that fits is taken."""
    steps = setting.path.split(".")
    for length in reversed(range(1, len(steps))):
        start, rest = ".".join(steps[:length]), ".".join(steps[length:])
        for name, index in ((start, None), _name_and_index(start)):
            if layers := [layer for net in nets for layer in net.layer if layer.name == name]:
                return (layers if index is None else [_entry(layers, name, index, setting)]), rest
    return [], setting.path


def _unknown(
    nets: Sequence[pb.NetParameter], setting: Setting, solver: pb.SolverParameter | None
) -> UserError:
    names = [layer.name for net in nets for layer in net.layer]
    if setting.path in names:
        return setting.error(f"'{setting.path}' is a layer; add one of its fields, after a dot.")
    if solver is None and setting.is_for(pb.SolverParameter):
        return setting.error("this is a solver's field, and the command reads a net alone; remove it.")
    first = setting.path.split(".")[0]
    known = [*names, *fields_of(pb.NetParameter), *(() if solver is None else fields_of(solver))]
    remedy = suggest(first, set(known) - {first}) or " Write FIELD=VALUE or LAYER.FIELD=VALUE."
    return setting.error(f"'{first}' is neither a layer nor a block or field that fits here.{remedy}")


def _assign(message: Any, path: str, setting: Setting) -> None:
    *blocks, last = path.split(".")
    holder = "a layer" if isinstance(message, pb.LayerParameter) else ""
    for step in blocks:
        message, holder = _block(message, holder, step, setting), step
    name, index = _name_and_index(last)
    field = _field(message, holder, name, setting)
    if index is not None:
        raise setting.error(f"a list is set as a whole; write {name}=[a,b].")
    message.ClearField(name)
    if not setting.value:
        return
    if field.kind != "string" or setting.value.startswith(('"', "'", "[")):
        parse_field(f"{name}: {setting.value}", str(setting), message)
    elif field.repeated:  # The shell has taken the quotes off.
        getattr(message, name).append(setting.value)
    else:
        setattr(message, name, setting.value)
    if isinstance(message, pb.SolverParameter | pb.NetParameter):
        message.origin.add(field=name, place=str(setting))


def _block(message: Any, holder: str, step: str, setting: Setting) -> Any:
    name, index = _name_and_index(step)
    field = _field(message, holder, name, setting)
    if field.kind != "message":
        raise setting.error(f"'{name}' has no fields of its own; end the path there.")
    blocks = getattr(message, name)
    if not field.repeated:
        return _entry([blocks], name, index or 0, setting)
    if index is None and len(blocks) > 1:
        raise setting.error(f"there are {len(blocks)} '{name}' blocks; choose one, as in {name}[0].")
    if (index or 0) == len(blocks):
        blocks.add()
    return _entry(blocks, name, index or 0, setting)


def _field(message: Any, holder: str, name: str, setting: Setting) -> Field:
    if name not in fields_of(message):
        raise setting.error(hints.unknown_field(Token("name", name, 1), [(message, holder, 1)]))
    return fields_of(message)[name]


def _entry(entries: Sequence[Any], name: str, index: int, setting: Setting) -> Any:
    if index >= len(entries):
        raise setting.error(f"there is no {name}[{index}]; there are {len(entries)}, counted from 0.")
    return entries[index]


def _name_and_index(step: str) -> tuple[str, int | None]:
    match = _STEP.fullmatch(step)
    assert match
    return match["name"], int(match["index"]) if match["index"] else None
