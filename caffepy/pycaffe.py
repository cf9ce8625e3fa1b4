"""The names that `caffepy` exports. Caffe has Net and the solvers in a module of this name too."""

# ruff: noqa: F401
# mypy: implicit-reexport

from caffepy import io, proto
from caffepy.api.net import Net
from caffepy.api.parallel import NCCL, has_nccl, set_multiprocess, set_solver_count, set_solver_rank
from caffepy.api.settings import (
    TEST,
    TRAIN,
    Timer,
    init_log,
    layer_type_list,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_random_seed,
    solver_count,
    solver_rank,
)
from caffepy.api.solvers import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    get_solver,
)
from caffepy.classifier import Classifier
from caffepy.detector import Detector
from caffepy.errors import UserError
from caffepy.layer_types.python import UserLayer as Layer
from caffepy.logs import info as log
from caffepy.net_spec import NetSpec, layers, params, to_proto
