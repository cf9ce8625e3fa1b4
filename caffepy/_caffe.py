"""The names that scripts take from Caffe's compiled module."""

# ruff: noqa: F401, F403

from caffepy import __version__
from caffepy.api.solvers import Solver
from caffepy.layer_types.python import BlobShapes as Blob
from caffepy.proto.caffe_pb2 import LayerParameter, SolverParameter
from caffepy.pycaffe import *

# Where Caffe has a vector class for each type of element, we have lists. A shape is a tuple.
BlobVec = BoolVec = DtypeVec = LayerVec = NetVec = RawBlobVec = StringVec = list
IntVec: type = tuple
