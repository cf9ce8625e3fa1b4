"""Programs: flat lists of ops over symbolic tensors, and their memory plans."""

from caffepy.program.dtypes import Precision
from caffepy.program.job import Job, Target
from caffepy.program.ops import Program
from caffepy.program.tensor import Buffer, Role, Shape, Tensor
from caffepy.program.trace import Trace

__all__ = ["Buffer", "Job", "Precision", "Program", "Role", "Shape", "Target", "Tensor", "Trace"]
