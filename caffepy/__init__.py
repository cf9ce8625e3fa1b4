"""Caffe-compatible training on many GPUs. `import caffepy as caffe` runs pycaffe scripts.

The names in `__all__` and the modules in `_PUBLIC_MODULES` are public; nothing else is.
They load on first use, so that the command line starts at once."""

# ruff: noqa: F403, F405

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Classifier",
    "Detector",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "UserError",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "params",
    "proto",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "to_proto",
]
_PUBLIC_MODULES = (
    "_caffe",
    "classifier",
    "coord_map",
    "detector",
    "draw",
    "extend",
    "io",
    "net_spec",
    "proto",
    "pycaffe",
)

if TYPE_CHECKING:
    from caffepy.pycaffe import *


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"caffepy.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'caffepy' has no attribute '{name}'")
    return getattr(importlib.import_module("caffepy.pycaffe"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_PUBLIC_MODULES})
