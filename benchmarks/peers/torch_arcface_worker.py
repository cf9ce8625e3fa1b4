"""PyTorch as a peer for a PReLU followed by an ArcFace head, written as face libraries write it."""

import numpy as np
import torch
from serving import serve
from torch.nn import functional

from caffepy.schema import read_net, read_solver
from caffepy.weights import read_weights

torch.set_flush_denormal(True)
solver, margin = read_solver("solver.prototxt"), read_net("net.prototxt").layer[-1].margin_param
slopes, weights = (
    torch.tensor(blobs[0].read(), requires_grad=True)
    for blobs in filter(None, read_weights("weights.caffemodel").values())
)
optimizer = torch.optim.SGD(
    [slopes, weights], solver.base_lr, solver.momentum, weight_decay=solver.weight_decay, fused=True
)
data, label = map(torch.from_numpy, np.load("batch.npz").values())
targets = torch.arange(len(label)), label


def step() -> float:
    optimizer.zero_grad()
    logits = (margin.scale * functional.normalize(functional.prelu(data, slopes))) @ functional.normalize(
        weights
    ).T
    logits[targets] = margin.scale * ((logits[targets] / margin.scale).acos() + margin.m2).cos()
    loss = functional.cross_entropy(logits, label)
    loss.backward()
    optimizer.step()
    return float(loss.item())


serve(step)
