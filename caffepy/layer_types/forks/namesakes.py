"""Tells the MPI face fork's layers from ours of the same name, by the fields that only one of them has."""

from collections.abc import Sequence

from google.protobuf.message import Message

from caffepy.layer_types.base import Layer


def given(param: Message, fields: Sequence[str]) -> list[str]:
    return [field for field in fields if param.HasField(field)]


def refuse_a_mixture(layer: Layer, param: Message, ours: Sequence[str], theirs: Sequence[str]) -> None:
    if mixed := given(param, ours):
        raise layer.error(
            f"{given(param, theirs)[0]} selects the MPI face fork's {layer.spec.type}, which has no "
            f"{mixed[0]}; keep to the fields of one of the two layers"
        )
