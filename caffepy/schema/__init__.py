"""Prototxts: reading them into the schema's messages, and writing them back."""

from caffepy.proto import caffe_pb2 as pb
from caffepy.schema.origin import where, without_origins
from caffepy.schema.prototxt import parse_net, parse_solver, read_net, read_solver, to_text
from caffepy.schema.upgrade import upgrade_net, upgrade_solver

__all__ = [
    "parse_net",
    "parse_solver",
    "pb",
    "read_net",
    "read_solver",
    "to_text",
    "upgrade_net",
    "upgrade_solver",
    "where",
    "without_origins",
]
