"""Asks BVLC Caffe what it makes of some nets."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.layers import Harness, cpu
from tests.support.paths import BVLC_CAFFE

_QUIET = {"GLOG_minloglevel": "2", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def ask_caffe(jobs):
    """Each job is a dict of `prototxt`, `phase`, and optionally `level`, `stages`, `weights` (a path),
    `values` (named as by `Harness`), `blobs` (to give beside the outputs) and `has_backward`.

    Each answer is named as by `Harness.run`, plus "layers" and "outputs"; or it is Caffe's last words."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, job in enumerate(jobs):
            (folder / f"{index}.prototxt").write_text(job["prototxt"])
            np.savez(folder / f"{index}.npz", **job.get("values", {}))
        options = [{key: job[key] for key in job.keys() - {"prototxt", "values"}} for job in jobs]
        (folder / "jobs.json").write_text(json.dumps(options))
        command = [BVLC_CAFFE / "bin" / "python", "-I", Path(__file__).with_name("bvlc_worker.py")]
        subprocess.run(command, cwd=folder, env=os.environ | _QUIET, check=True)
        return [_answer(folder, index) for index in range(len(jobs))]


def _answer(folder, index):
    results = folder / f"{index}.results.npz"
    return dict(np.load(results)) if results.exists() else (folder / f"{index}.log").read_text()


def caffe_results(cases):
    """Named as by `Harness.run`, under "<case>|<result>"."""
    jobs = [
        {"prototxt": case.prototxt, "phase": case.phase, "has_backward": case.has_backward}
        | {"values": Harness(case, cpu()).values()}
        for case in cases
    ]
    results = {}
    for case, answer in zip(cases, ask_caffe(jobs), strict=True):
        assert isinstance(answer, dict), f"Caffe refused {case.name}: {answer}\n{case.prototxt}"
        results |= {f"{case.name}|{name}": value for name, value in answer.items() if " " in name}
    return results


def results_of(case, results):
    return {key.partition("|")[2]: value for key, value in results.items() if key.startswith(f"{case.name}|")}
