"""The public surface of the imported caffepy, one promise to a line. A later version may only add lines."""

import inspect
import re

import caffepy
import caffepy.extend
from caffepy.proto import caffe_pb2
from tests.support.cli import run


def surface(solver_file):
    """Python's objects are taken from this solver, whose first layer with parameters stands for all."""
    layer_types = [f"layer {name}" for name in caffepy.layer_type_list()]
    return [*_python(solver_file), *_commands(), *layer_types, *_fields(caffe_pb2.DESCRIPTOR)]


def _python(solver_file):
    solver = caffepy.get_solver(solver_file)
    layer = next(layer for layer in solver.net.layers if layer.blobs)
    # Instances also show the attributes that a constructor sets.
    instances = {"solver": solver, "net": solver.net, "layer": layer, "blob": layer.blobs[0]}
    for name, instance in (instances | {"timer": caffepy.Timer()}).items():
        yield from _members(name, instance)
    for module in (caffepy, caffepy.io, caffepy.extend):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield f"name {path}"
            is_ours = getattr(value, "__module__", "").startswith("caffepy")
            # Only caffepy calls the constructors of the classes in `extend`.
            if inspect.isfunction(value) or (is_ours and callable(value) and module is not caffepy.extend):
                yield from _signature(path, value)
            if is_ours and inspect.isclass(value) and not issubclass(value, type(solver) | Exception):
                yield from _members(path, value)


def _members(path, owner):
    for name in dir(owner):
        if not name.startswith("_") or name in ("_layer_names", "_blob_names"):
            yield f"member {path}.{name}"
            if inspect.isfunction(inspect.getattr_static(owner, name, None)):
                yield from _signature(f"{path}.{name}", getattr(owner, name))


def _signature(path, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in constructor
        return
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for position, each in enumerate(named):
        place = "by keyword" if each.kind == each.KEYWORD_ONLY else f"at {position}"
        yield f"argument {path}: {each.name} {place}"
        if each.default is not each.empty:
            yield f"default {path}: {each.name} = {each.default!r}"


def _commands():
    for command in re.findall(r"^  (\w\S*)  ", run("--help").stdout, re.MULTILINE):
        yield f"command {command}"
        usage = run(command, "--help").stdout.partition("\n\n")[0]
        for flag, choices in re.findall(r"(--[\w-]+)?(?:\s*\{(\S*?)\})?", usage):
            if flag:
                yield f"flag {command} {flag}"
            yield from (f"choice {command} {flag} {choice}" for choice in choices.split(",") if choice)


def _fields(scope):
    for enum in scope.enum_types_by_name.values():
        yield from (f"enum {enum.full_name}.{value.name} = {value.number}" for value in enum.values)
    is_file = hasattr(scope, "message_types_by_name")
    for message in (scope.message_types_by_name if is_file else scope.nested_types_by_name).values():
        for field in message.fields:
            named_type = field.message_type or field.enum_type
            kind = named_type.name if named_type else f"type {field.type}"
            yield f"field {message.name}.{field.name} = {field.number}: {kind}, {field.default_value!r}"
        yield from _fields(message)
