"""Asks BVLC Caffe what it makes of some nets."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.layers import Harness, cpu
from tests.support.paths import BVLC_CAFFE


def ask_caffe(jobs):
    """Each job is a dict of `prototxt`, `phase`, and optionally `level`, `stages`, `has_backward`, `values`
    (named as by `Harness`) and `weights` (a path). Each answer is named as by `Harness.run`, plus "layers"
    and "outputs"; or it is the text with which Caffe aborted."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, job in enumerate(jobs):
            (folder / f"{index}.prototxt").write_text(job["prototxt"])
            np.savez(folder / f"{index}.npz", **job.get("values", {}))
        options = [{key: job[key] for key in job.keys() - {"prototxt", "values"}} for job in jobs]
        (folder / "jobs.json").write_text(json.dumps(options))
        command = [BVLC_CAFFE / "bin" / "python", "-I", Path(__file__).with_name("bvlc_worker.py")]
        subprocess.run(command, cwd=folder, check=True)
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
