"""Reading and writing nets and solvers as text. What is read comes back in today's spelling."""

import os
from collections.abc import Sequence

from google.protobuf import text_format
from google.protobuf.message import Message

from caffepy.errors import UserError
from caffepy.files import StrPath, read_text
from caffepy.proto import caffe_pb2 as pb
from caffepy.schema.origin import without_origins
from caffepy.schema.parser import parse
from caffepy.schema.settings import Setting, set_in_nets, set_in_solver
from caffepy.schema.upgrade import upgrade_net, upgrade_solver
from caffepy.text import decoded

MAX_BYTES = 16 * 2**20


def read_net(path: StrPath, settings: Sequence[str] = ()) -> pb.NetParameter:
    """Each of the `settings` is PATH=VALUE, as `--set` takes it."""
    net = parse_net(*_read(path))
    for setting in map(Setting.of, settings):
        set_in_nets([net], setting)
    upgrade_net(net)
    return net


def read_solver(path: StrPath, settings: Sequence[str] = ()) -> pb.SolverParameter:
    """If some of the `settings` are for its nets, the solver comes back with those inside it."""
    solver = parse_solver(*_read(path))
    for_nets = []
    for setting in map(Setting.of, settings):
        if setting.is_for(solver):
            set_in_solver(solver, setting)
        else:
            for_nets.append(setting)
    for setting in for_nets:  # Afterwards, since a setting may name another net.
        set_in_nets(_inlined_nets(solver), setting, solver)
    upgrade_solver(solver)
    return solver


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


def _inlined_nets(solver: pb.SolverParameter) -> list[pb.NetParameter]:
    nets = []
    for by_name, inline in (("net", "net_param"), ("train_net", "train_net_param")):
        if solver.HasField(by_name) and not solver.HasField(inline):
            getattr(solver, inline).CopyFrom(read_net(getattr(solver, by_name)))
            solver.ClearField(by_name)
        if solver.HasField(inline):
            nets.append(getattr(solver, inline))
    solver.test_net_param.extend([read_net(path) for path in solver.test_net])
    solver.ClearField("test_net")
    return [*nets, *solver.test_net_param]


def _read(path: StrPath) -> tuple[str, str]:
    text = read_text(path, MAX_BYTES)
    if "\0" in text:
        raise UserError(f"{path}: this is a binary file, not a prototxt; check the order of the arguments.")
    if not text.strip():
        raise UserError(f"{path}: the file is empty; check the path, or save the file again.")
    return text, decoded(os.fspath(path))
