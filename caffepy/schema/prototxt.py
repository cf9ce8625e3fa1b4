"""Reading and writing nets and solvers as text. What is read comes back in today's spelling."""

import os

from google.protobuf import text_format
from google.protobuf.message import Message

from caffepy.errors import UserError
from caffepy.files import StrPath, read_text
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema.origin import without_origins
from caffepy.schema.parser import parse
from caffepy.schema.upgrade import upgrade_net, upgrade_solver
from caffepy.text import decoded

MAX_BYTES = 16 * 2**20


def read_net(path: StrPath) -> pb.NetParameter:
    return parse_net(*_read(path))


def read_solver(path: StrPath) -> pb.SolverParameter:
    return parse_solver(*_read(path))


def parse_net(text: str, file_name: str = "") -> pb.NetParameter:
    net = pb.NetParameter()
    parse(text, file_name, net)
    upgrade_net(net)
    return net


def parse_solver(text: str, file_name: str = "") -> pb.SolverParameter:
    solver = pb.SolverParameter()
    parse(text, file_name, solver)
    upgrade_solver(solver)
    return solver


def to_text(message: Message) -> str:
    return text_format.MessageToString(without_origins(message), as_utf8=True)


def _read(path: StrPath) -> tuple[str, str]:
    text = read_text(path, MAX_BYTES)
    if "\0" in text:
        raise UserError(f"{path}: this is a binary file, not a prototxt; check the order of the arguments.")
    if not text.strip():
        raise UserError(f"{path}: the file is empty; check the path, or save the file again.")
    return text, decoded(os.fspath(path))
