"""Converters and the cache on a real file system that fills."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.data import random_images, write_dataset
from tests.support.paths import ROOT

NET = """layer { name: "in" type: "Data" top: "data" data_param { source: "db" batch_size: 8 cache {} } }"""

# It runs where "small" is a file system of 256 KiB.
SCRIPT = """
import contextlib, importlib.util, json, os
from caffepy.cli.conversion import BACKENDS
from tests.support.cli import run

def attempt(*words):
    result = run(*words, status=None)
    print(json.dumps([words, result.status, result.stderr, os.listdir("small")]))

for is_full in (False, True):
    with open("small/ballast", "wb", buffering=0) as file, contextlib.suppress(OSError):
        while is_full:
            file.write(bytes(4096))
    for backend in BACKENDS:
        if backend != "leveldb" or importlib.util.find_spec("plyvel"):
            for flags in [], ["--shard-size", 30]:
                attempt("convert_dataset", "db", "small/out", "--backend", backend, *flags)
    attempt("extract_features", "--cpu", "--model", "plain", "--blobs", "data", "--output", "small/out")
os.environ["CAFFEPY_CACHE_DIR"] = "small"
attempt("extract_features", "--cpu", "--model", "cached", "--blobs", "data", "--output", "rows.h5")
"""


@pytest.mark.slow
def test_a_full_disk_is_one_message_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "small").mkdir()
    mounting = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k none small && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounting, "true"]).returncode:
        pytest.skip("needs a private mount")
    write_dataset("db", random_images(200, (32, 32, 3)), [0] * 200)
    (tmp_path / "cached").write_text(NET)
    (tmp_path / "plain").write_text(NET.replace("cache {}", ""))
    done = subprocess.run([*mounting, sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *writing, (_, status, log, _) = map(json.loads, done.stdout.splitlines())
    assert (status, log.count("Going on without the cache")) == (0, 1)
    assert len(writing) >= 22
    for words, status, log, left in writing:
        assert (status, left) == (1, ["ballast"]), words
        assert "small/out: cannot be written: No space left on device; free some space" in log, words
