"""Caffe-compatible training on many GPUs. `import caffepy as caffe` runs pycaffe scripts.

The names in `__all__` and the modules `io`, `proto` and `extend` are public; nothing else is.
They load on first use, so that the command line starts at once."""

# ruff: noqa: F403, F405

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Classifier",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "UserError",
    "get_solver",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "params",
    "proto",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "solver_count",
    "solver_rank",
    "to_proto",
]

if TYPE_CHECKING:
    from caffepy.api.public import *


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'caffepy' has no attribute '{name}'")
    return getattr(importlib.import_module("caffepy.api.public"), name)
