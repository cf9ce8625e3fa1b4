"""Places in the checkout, material that a plain clone lacks, and the marks that skip the tests needing it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BENCHMARK_NETS = ROOT / "benchmarks" / "nets"
SHARED = ROOT.parent / "shared"
BVLC_CAFFE = Path(os.environ.get("CAFFEPY_BVLC_CAFFE", ROOT / "build" / "bvlc-caffe"))


def python_path(*folders):
    """A PYTHONPATH for a child process. It keeps this one's, which may be where the libraries are."""
    return os.pathsep.join(filter(None, [*map(str, folders), str(ROOT), os.environ.get("PYTHONPATH")]))


needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
needs_caffe = pytest.mark.skipif(
    not (BVLC_CAFFE / "bin" / "caffe").exists(), reason="needs BVLC Caffe in $CAFFEPY_BVLC_CAFFE"
)
