"""Records BVLC Caffe's results for modules of cases/, or for "drawn".

Usage: python -m tests.layers.record [MODULE...]"""

import sys
from pathlib import Path

import numpy as np

from tests.layers.drawn import RECORDED_ROUNDS, drawn_cases
from tests.support.bvlc import caffe_results
from tests.support.layers import cases_by_module

RECORDED = Path(__file__).with_name("recorded")

if __name__ == "__main__":
    modules = cases_by_module() | {"drawn": drawn_cases(RECORDED_ROUNDS)}
    for module in sys.argv[1:] or modules:
        if cases := [case for case in modules[module] if case.in_caffe]:
            np.savez_compressed(RECORDED / f"{module}.npz", **caffe_results(cases))
