"""Reading and writing nets and solvers as text."""

import os
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import Message

from caffepy.errors import UserError
from caffepy.proto import caffe_pb2 as pb


def read_net(path: str | os.PathLike[str]) -> pb.NetParameter:
    return parse_net(Path(path).read_text(), str(path))


def read_solver(path: str | os.PathLike[str]) -> pb.SolverParameter:
    return parse_solver(Path(path).read_text(), str(path))


def parse_net(text: str, name: str = "") -> pb.NetParameter:
    net = pb.NetParameter()
    _parse(text, name, net)
    return net


def parse_solver(text: str, name: str = "") -> pb.SolverParameter:
    solver = pb.SolverParameter()
    _parse(text, name, solver)
    return solver


def where(layer: pb.LayerParameter) -> str:
    """The file and line that define `layer`, as in "net.prototxt:12"; empty if it came from no file."""
    return layer.origin


def to_text(message: Message) -> str:
    return text_format.MessageToString(message)


def _parse(text: str, name: str, message: Message) -> None:
    try:
        text_format.Parse(text, message)
    except text_format.ParseError as error:
        raise UserError(f"{name}:{error}") from None
