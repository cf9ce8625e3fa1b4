"""PyTorch as a peer, with fused SGD and denormals flushed."""

import sys

import numpy as np
import torch
from serving import serve
from torch_net import TorchNet

from caffepy.schema import read_net, read_solver

kind = sys.argv[1]
torch.set_flush_denormal(True)
layout = torch.channels_last if "channels-last" in kind else torch.contiguous_format
net = TorchNet(read_net("net.prototxt"), "weights.caffemodel").to(memory_format=layout)
optimizer = net.optimizer(read_solver("solver.prototxt"))
model = torch.compile(net) if "compiled" in kind else net
batch = np.load("batch.npz")
data, label = torch.from_numpy(batch["data"]).to(memory_format=layout), torch.from_numpy(batch["label"])


def step() -> float:
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in kind):
        loss = model(data, label)
    loss.backward()
    optimizer.step()
    return float(loss.item())


serve(step)
