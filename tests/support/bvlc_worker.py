"""Runs under BVLC Caffe's own Python 3.6; see bvlc.py."""

import json
import os
import resource
import traceback

import caffe
import numpy as np


def run(index, job):
    state = {"level": job.get("level", 0), "stages": job.get("stages")}
    net = caffe.Net(f"{index}.prototxt", job["phase"], weights=job.get("weights"), **state)
    values = np.load(f"{index}.npz")
    results = {"layers": list(net._layer_names), "outputs": list(net.outputs)}

    def blob(name):
        kind, _, own_name = name.partition(" ")
        layer, _, position = own_name.rpartition("/")
        return net.params[layer][int(position)] if kind == "blob" else net.blobs[own_name]

    seeds = [name for name in values.files if name.startswith("seed ")]
    given = [name for name in values.files if name not in seeds]
    for name in given:
        blob(name).reshape(*values[name].shape)
        blob(name).data[...] = values[name]
    for name, top in net.forward(job.get("blobs")).items():
        if "_split_" not in name:
            results[f"top {name}"] = top.copy()
    results.update({name: blob(name).data.copy() for name in given if name.startswith("blob ")})
    if job.get("has_backward"):
        for name in seeds:
            blob(name).diff[...] = values[name]
        net.backward()
        results.update({f"gradient of {name}": blob(name).diff.copy() for name in given})
    np.savez(f"{index}.results.npz", **results)


def run_apart(jobs):
    """In a process of its own, as Caffe aborts on what it does not accept."""
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    for index, job in jobs:
        with open(f"{index}.log", "w") as log:
            os.dup2(log.fileno(), 2)
        try:
            run(index, job)
        except Exception:
            traceback.print_exc()
    os._exit(0)


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open("jobs.json") as file:
        jobs = list(enumerate(json.load(file)))
    while jobs:
        run_apart(jobs)
        jobs = [(index, job) for index, job in jobs if not os.path.exists(f"{index}.log")]


if __name__ == "__main__":
    main()
