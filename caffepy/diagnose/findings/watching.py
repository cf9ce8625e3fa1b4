"""Notes which fields of a message some code reads."""

from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf.message import Message

# From the outermost message inwards, such as ("convolution_param", "weight_filler", "std").
FieldPath = tuple[str, ...]


class _Watched:
    """Stands in for a message, as protobuf's classes cannot be extended."""

    def __init__(self, message: Any, read: set[FieldPath], path: FieldPath) -> None:
        self._message, self._read, self._path = message, read, path

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self._message)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._message, name)
        if not (field := self._message.DESCRIPTOR.fields_by_name.get(name)):
            return value
        path = (*self._path, name)
        self._read.add(path)
        if not field.message_type:
            return value
        if isinstance(value, Message):
            return _Watched(value, self._read, path)
        return [_Watched(each, self._read, path) for each in value]

    def HasField(self, name: str) -> bool:
        self._read.add((*self._path, name))
        return bool(self._message.HasField(name))

    def ListFields(self) -> list[tuple[Any, Any]]:
        return [(field, getattr(self, field.name)) for field, _ in self._message.ListFields()]

    def __eq__(self, other: object) -> bool:
        return bool(self._message == (other._message if isinstance(other, _Watched) else other))


def watched(message: Message, read: set[FieldPath]) -> Any:
    """Acts as the message, and adds to `read` each field that is asked for, whether it is set or not."""
    return _Watched(message, read, ())


def changed_fields(
    message: Message, path: FieldPath = (), without: Collection[str] = ()
) -> Iterator[tuple[FieldPath, object]]:
    """The innermost fields that are not as they are by default, each with the choice that it makes.

    A number or a list makes none, beyond being 0."""
    for field, value in message.ListFields():
        if field.name in without:
            continue
        inner = (*path, field.name)
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from changed_fields(each, inner)
        elif not (field.has_default_value and value == field.default_value):
            yield inner, value if field.enum_type or isinstance(value, str) else bool(value)
