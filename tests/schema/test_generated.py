import csv
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from caffepy.schema import pb
from tests.support.paths import ROOT, SHARED, needs_shared

SCHEMA = FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)


def test_the_module_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    subprocess.run([sys.executable, ROOT / "tools" / "generate_schema", tmp_path], check=True)
    fresh = runpy.run_path(tmp_path / "caffe_pb2.py")["DESCRIPTOR"]
    assert FileDescriptorProto.FromString(fresh.serialized_pb) == SCHEMA, "run tools/generate_schema"


def test_protobufs_pure_python_runtime_works():
    """Users of old Caffe scripts often have it switched on."""
    code = "from caffepy.schema import *; print(to_text(parse_net('layers { type: RELU }', 'net')))"
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    assert output.split() == ["layer", "{", "type:", '"ReLU"', "}"]


def comparable(default, kind):
    return float(np.float32(default)) if default and kind == "float" else default.strip('"')


def our_rows():
    for scope, enums in [("", SCHEMA.enum_type), *((f"{m.name}.", m.enum_type) for m in SCHEMA.message_type)]:
        for enum in enums:
            for value in enum.value:
                yield (scope + enum.name, value.name), (value.number, "enum", "", "", False)
    for message in SCHEMA.message_type:
        for field in message.field:
            label = FieldDescriptorProto.Label.Name(field.label).removeprefix("LABEL_").lower()
            kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
            kind = field.type_name.removeprefix(".caffe.") or kind
            default = comparable(field.default_value, kind)
            yield (message.name, field.name), (field.number, label, kind, default, field.options.packed)


@needs_shared
def test_the_wire_format_is_caffes():
    with open(SHARED / "reference" / "wire-format.tsv") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]
    theirs = {
        (scope, name): (int(number), label, kind, comparable(default, kind), packed == "true")
        for scope, name, number, label, kind, default, packed in rows
    }
    theirs["SolverParameter", "device_id"] = (18, "repeated", "int32", "", False)
    theirs["SolverState", "minimum_loss"] = (
        5,
        "optional",
        "float",
        comparable("1e38", "float"),
        False,
    )  # SSD's
    theirs["SolverState", "iter_last_event"] = (6, "optional", "int32", "0", False)
    ours = dict(our_rows())
    assert {key: ours.get(key) for key in theirs} == theirs
    scopes = {scope for scope, _ in theirs}
    assert all(row[0] >= 10000 for key, row in ours.items() if key[0] in scopes and key not in theirs)
