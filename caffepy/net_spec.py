"""Writing nets in Python: `n = NetSpec(); n.fc = layers.InnerProduct(n.data, num_output=10)`."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf.message import Message

from caffepy.errors import suggest
from caffepy.schema import pb


def param_name_dict() -> dict[str, str]:
    """For each layer type with a message `<Type>Parameter`, that field's name without its `_param`."""
    fields: Any = pb.LayerParameter.DESCRIPTOR.fields
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in reversed(fields)  # of two with one message, the first
        if field.message_type and field.name.endswith("_param")
    }


_param_names = param_name_dict()  # Scripts add to it under this name.


class _NoSuchTop(AttributeError, KeyError):
    """Caffe raises KeyError, and `hasattr` needs AttributeError."""


class Function:
    """A layer whose name is not yet known."""

    def __init__(self, type_name: str, inputs: Iterable["Top"], fields: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(fields)
        for position, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                raise TypeError(f"{type_name} input {position} is not a Top (type is {type(bottom)})")
        self.ntop, self.in_place = self.params.pop("ntop", 1), self.params.pop("in_place", False)
        self.tops = tuple(Top(self, position) for position in range(self.ntop))

    def to_proto(self) -> pb.NetParameter:
        return _to_proto([self], {})


@dataclass(eq=False)
class Top:
    fn: Function
    n: int

    def to_proto(self) -> pb.NetParameter:
        return to_proto(self)


class NetSpec:
    """Tops are named by the attribute or key that they are assigned to."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        object.__setattr__(self, "tops", OrderedDict())

    def __getattr__(self, name: str) -> Any:
        if name == "tops" or name not in self.tops:
            raise _NoSuchTop(name)
        return self.tops[name]

    def __setattr__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def keys(self) -> list[str]:
        return list(self.tops)

    def vals(self) -> list[Top | Function]:
        return list(self.tops.values())

    def update(self, tops: Mapping[str, Top | Function]) -> None:
        self.tops.update(tops)

    def to_proto(self) -> pb.NetParameter:
        return _to_proto(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """`layers.Type(*bottoms, ntop=1, in_place=False, **fields)` gives the top, or a tuple of them."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("_"):
            raise AttributeError(type_name)
        return partial(_call, type_name)


class Parameters:
    """Enum values by layer type, such as `params.Pooling.MAX`."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(pb, f"{type_name}Parameter")


layers, params = Layers(), Parameters()


def to_proto(*tops: Top) -> pb.NetParameter:
    """The net that these tops need, with made-up names."""
    return _to_proto(tops, {})


def _call(type_name: str, /, *bottoms: Top, **fields: Any) -> Function | Top | tuple[Top, ...]:
    function = Function(type_name, bottoms, fields)
    return function if not function.tops else function.tops[0] if function.ntop == 1 else function.tops


def _to_proto(wanted: Iterable[Top | Function], given_names: Mapping[Top | Function, str]) -> pb.NetParameter:
    net, names, counts = pb.NetParameter(), dict(given_names), Counter[str]()
    made: dict[Function, pb.LayerParameter] = {}

    def name_of(item: Top | Function, type_name: str) -> str:
        if item not in names:
            counts[type_name] += 1
            names[item] = f"{type_name}{counts[type_name]}"
        return names[item]

    for function in _in_order(item.fn if isinstance(item, Top) else item for item in wanted):
        layer = made[function] = net.layer.add(type=function.type_name)
        layer.bottom.extend(made[top.fn].top[top.n] for top in function.inputs)
        layer.top.extend(
            layer.bottom if function.in_place else [name_of(top, layer.type) for top in function.tops]
        )
        is_named_by_top = function.tops and function not in names
        layer.name = name_of(function.tops[0] if is_named_by_top else function, layer.type)
        own = getattr(layer, f"{_param_names[layer.type]}_param") if layer.type in _param_names else None
        for key, value in function.params.items():
            is_own = own is not None and not key.endswith("param") and key in own.DESCRIPTOR.fields_by_name
            assign_proto(own if is_own else layer, key, value)
    return net


def _in_order(functions: Iterable[Function]) -> list[Function]:
    """Each after its inputs. Nets are too deep for recursion."""
    done: dict[Function, None] = {}
    stack = list(functions)[::-1]
    while stack:
        missing = [top.fn for top in stack[-1].inputs if top.fn not in done]
        if missing:
            stack += reversed(missing)
        else:
            done.setdefault(stack.pop())
    return list(done)


def assign_proto(proto: Any, name: str, val: Any) -> None:
    """Sets a field. A dict fills a message, and a list or a single value is added to a repeated field."""
    fields = proto.DESCRIPTOR.fields_by_name
    if name not in fields:
        raise AttributeError(f"{proto.DESCRIPTOR.name} has no field '{name}'.{suggest(name, fields)}")
    target = getattr(proto, name)
    if hasattr(target, "extend"):
        for item in val if isinstance(val, list | tuple) else [val]:
            if fields[name].message_type:
                _fill(target.add(), item)
            else:
                target.append(item)
    elif fields[name].message_type:
        _fill(target, val)
    else:
        setattr(proto, name, val)


def _fill(message: Message, value: Message | Mapping[str, Any]) -> None:
    if isinstance(value, Message):
        message.CopyFrom(value)
        return
    for key, item in value.items():
        assign_proto(message, key, item)
