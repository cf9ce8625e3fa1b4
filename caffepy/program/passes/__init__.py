"""Rewrites of a traced program that leave its results unchanged.

Each module here has an `ORDER` and an `apply(program, target) -> program`, which changes neither the given
program nor its ops and buffers. `program/dataflow.py` says which ops may move and which buffers may go."""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from functools import cache

from caffepy.program.job import Target
from caffepy.program.ops import Program

OpPass = Callable[[Program, Target], Program]


def optimize(program: Program, target: Target, disabled: Collection[str] = ()) -> Program:
    for name, apply in all_passes().items():
        if name not in disabled:
            program = apply(program, target)
    return program


@cache
def all_passes() -> dict[str, OpPass]:
    modules = {
        found.name: importlib.import_module(f"{__name__}.{found.name}")
        for found in pkgutil.iter_modules(__path__)
    }
    return {name: modules[name].apply for name in sorted(modules, key=lambda name: modules[name].ORDER)}
