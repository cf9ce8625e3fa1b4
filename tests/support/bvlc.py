"""Asks BVLC Caffe for the results of layer cases."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.layers import Harness, cpu
from tests.support.paths import BVLC_CAFFE


def caffe_results(cases):
    """Named as by `Harness.run`, under "<case>|<result>"."""
    with tempfile.TemporaryDirectory() as name:
        folder, jobs = Path(name), []
        for index, case in enumerate(cases):
            (folder / f"{index}.prototxt").write_text(case.prototxt)
            np.savez(folder / f"{index}.npz", **Harness(case, cpu()).values())
            jobs.append({"name": case.name, "phase": case.phase, "has_backward": case.has_backward})
        (folder / "jobs.json").write_text(json.dumps(jobs))
        command = [BVLC_CAFFE / "bin" / "python", "-I", Path(__file__).with_name("bvlc_worker.py")]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-200:] + done.stderr[-2000:]
        return dict(np.load(folder / "results.npz"))


def results_of(case, results):
    return {key.partition("|")[2]: value for key, value in results.items() if key.startswith(f"{case.name}|")}
