"""Where in which file something was written."""

from typing import Any, TypeVar

from google.protobuf.message import Message

from caffepy.proto import caffe_pb2 as pb

M = TypeVar("M", bound=Message)


def where(
    message: pb.LayerParameter | pb.V1LayerParameter | pb.NetParameter | pb.SolverParameter, field: str = ""
) -> str:
    """The place of a layer, or of a field of a net or solver, as in "net.prototxt:12".

    For a field that was not given it is the file alone. It is empty for a message that came from no file.
    """
    if isinstance(message.origin, str):
        return message.origin
    places = {origin.field: origin.place for origin in message.origin}
    return places.get(field) or places.get("", "")


def without_origins(message: M) -> M:
    """A copy that does not depend on the name or the layout of the file."""
    copy = type(message)()
    copy.CopyFrom(message)
    _clear_origins(copy)
    return copy


def _clear_origins(message: Any) -> None:
    if not hasattr(message, "origin"):
        return
    message.ClearField("origin")
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _clear_origins(child)
