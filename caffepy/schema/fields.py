"""What the parser needs to know of the schema, in a form that is the same in every protobuf release."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# A solver's fields in iterations, each with its twin in epochs.
IN_EPOCHS = {"max_iter": "max_epochs", "warmup_iter": "warmup_epochs", "stepvalue": "stepepoch"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str  # message, enum, string, bool, float, or an integer type such as uint32
    repeated: bool
    required: bool
    choices: dict[str, int]  # of an enum


def fields_of(message: Any) -> dict[str, Field]:
    """The fields that a prototxt may set in `message`."""
    return _fields(message.DESCRIPTOR)


@cache
def _fields(descriptor: Any) -> dict[str, Field]:
    schema = FileDescriptorProto.FromString(descriptor.file.serialized_pb)
    described = next(message for message in schema.message_type if message.name == descriptor.name)
    fields = {}
    for field in described.field:
        if field.name == "origin":
            continue
        kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        enum = descriptor.fields_by_name[field.name].enum_type
        fields[field.name] = Field(
            field.name,
            "float" if kind == "double" else kind,
            repeated=field.label == FieldDescriptorProto.LABEL_REPEATED,
            required=field.label == FieldDescriptorProto.LABEL_REQUIRED,
            choices={value.name: value.number for value in enum.values} if enum else {},
        )
    return fields
