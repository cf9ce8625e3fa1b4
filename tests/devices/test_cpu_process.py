"""The CPU device among the other things in a process, such as forks and other users of OpenMP."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from caffepy.devices.cpu import build, library
from caffepy.errors import UserError

NET = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 8 dim: 16 dim: 32 dim: 32 } } }
layer { name: "y" type: "BatchNorm" bottom: "x" top: "y" }
"""
SETUP = """
import hashlib, numpy as np, caffepy as caffe
caffe.set_mode_cpu()
net = caffe.Net("net.prototxt", caffe.TRAIN)
net.blobs["x"].data[...] = np.random.default_rng(0).normal(size=(8, 16, 32, 32))
def digest():
    return hashlib.sha256(net.forward()["y"].tobytes()).hexdigest()
"""


@pytest.fixture
def printed(tmp_path):
    """The words that a script prints, in a process of its own."""
    (tmp_path / "net.prototxt").write_text(NET)

    def run(script, **environment):
        command = [sys.executable, "-c", SETUP + script]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return run


def test_a_forked_child_runs_its_parents_net(printed):
    script = """
import multiprocessing
print(digest())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(digest).get(30))
print(digest())
"""
    before, child, after = printed(script, OMP_NUM_THREADS="3")
    assert before == child == after


def test_omp_dynamic_does_not_change_the_result(printed):
    """It would grant no more threads than there are idle cores, and sums follow the thread count."""
    threads = str(len(os.sched_getaffinity(0)) + 5)
    fixed = printed("print(digest())", OMP_NUM_THREADS=threads, OMP_DYNAMIC="false")
    assert printed("print(digest())", OMP_NUM_THREADS=threads, OMP_DYNAMIC="true") == fixed


def test_other_users_of_openmp_keep_their_denormals(printed):
    script = """
import ctypes
from caffepy.devices.cpu.library import library
tiny, products = 1e-160, []
body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: products.append(tiny * tiny))
digest()
library(np.dtype(np.float32)).GOMP_parallel(body, None, 3, 0)
print(*(product > 0 for product in products))
"""
    assert printed(script, OMP_NUM_THREADS="3") == ["True"] * 3


def test_a_missing_openmp_runtime_is_explained(tmp_path, monkeypatch):
    working = Path(library.library(np.dtype(np.float32))._name).read_bytes()
    (tmp_path / "orphan.so").write_bytes(working.replace(b"libgomp.so", b"libgone.so"))
    monkeypatch.setattr(build, "build_header", lambda *_: tmp_path / "orphan.so")
    with pytest.raises(UserError, match=r"libgone\.so.*libgomp1"):
        library._load("baseline", tmp_path / "mine.h")


def test_an_unwritable_cache_is_explained(tmp_path, monkeypatch):
    (tmp_path / "mine.h").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mine.h"))
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        library._load("baseline", tmp_path / "mine.h")


def test_another_compiler_does_not_get_this_one_s_binaries(tmp_path, monkeypatch):
    header = tmp_path / "nothing.h"
    header.write_text("struct nothing : Map {\n  FN void at(i64) const {}\n};\n")
    monkeypatch.setattr(build, "_cached", lambda name, *_: tmp_path / name)

    def library_with(version):
        monkeypatch.setattr(build, "_version_of", lambda compiler: version)
        return build.build_header(header, "baseline")

    assert library_with("g++ 12") == library_with("g++ 12") != library_with("g++ 13")
