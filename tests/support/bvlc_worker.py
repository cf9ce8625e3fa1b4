"""Runs under BVLC Caffe's own Python 3.6; see bvlc.py."""

import json

import caffe
import numpy as np


def run(index, job):
    net = caffe.Net(f"{index}.prototxt", job["phase"])
    values, results = np.load(f"{index}.npz"), {}

    def blob(name):
        kind, _, own_name = name.partition(" ")
        layer, _, position = own_name.rpartition("/")
        return net.params[layer][int(position)] if kind == "blob" else net.blobs[own_name]

    seeds = [name for name in values.files if name.startswith("seed ")]
    given = [name for name in values.files if name not in seeds]
    for name in given:
        blob(name).data[...] = values[name]
    for name, top in net.forward().items():
        if "_split_" not in name:
            results[f"top {name}"] = top.copy()
    results.update({name: blob(name).data.copy() for name in given if name.startswith("blob ")})
    if job["has_backward"]:
        for name in seeds:
            blob(name).diff[...] = values[name]
        net.backward()
        results.update({f"gradient of {name}": blob(name).diff.copy() for name in given})
    return {f"{job['name']}|{name}": value for name, value in results.items()}


if __name__ == "__main__":
    everything = {}
    with open("jobs.json") as file:
        for index, job in enumerate(json.load(file)):
            print(job["name"], flush=True)
            everything.update(run(index, job))
    np.savez("results.npz", **everything)
