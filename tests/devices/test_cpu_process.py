"""The CPU device among the other things in a process, such as forks and other threads."""

import os
import subprocess
import sys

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


def test_results_do_not_depend_on_which_thread_does_what(printed):
    """With more threads than cores, they take over each other's tasks differently in every pass."""
    script = """
from concurrent.futures import ThreadPoolExecutor
digests = {digest() for _ in range(200)}
with ThreadPoolExecutor(1) as elsewhere:
    digests.add(elsewhere.submit(digest).result())
print(len(digests))
"""
    assert printed(script, OMP_NUM_THREADS=str(len(os.sched_getaffinity(0)) + 5)) == ["1"]


def test_the_caller_keeps_its_denormals(printed):
    assert printed("digest(); tiny = 1e-160; print(tiny * tiny > 0)", OMP_NUM_THREADS="3") == ["True"]


def test_a_library_that_does_not_load_is_explained(tmp_path, monkeypatch):
    (tmp_path / "broken.so").write_text("not a library")
    monkeypatch.setattr(build, "build_header", lambda *_: tmp_path / "broken.so")
    with pytest.raises(UserError, match=r"broken\.so.*from source"):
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
