"""PyTorch's side of whole_run.py. The whole set is one tensor, which is faster than a DataLoader."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch_net import TorchNet

from caffepy.schema import read_net, read_solver

torch.set_flush_denormal(True)
description, solver = read_net("net.prototxt"), read_solver("solver.prototxt")
data, transform = description.layer[0].image_data_param, description.layer[0].transform_param
net = TorchNet(description, "weights.caffemodel").to(memory_format=torch.channels_last)
optimizer = net.optimizer(solver)

files = [line.rsplit(maxsplit=1) for line in Path(data.source).read_text().splitlines()]
size, crop = (data.new_width, data.new_height), transform.crop_size
images = np.stack([cv2.resize(cv2.imread(path, cv2.IMREAD_GRAYSCALE), size) for path, _ in files])
crops = torch.from_numpy(images).unfold(1, crop, 1).unfold(2, crop, 1)  # [image, top, left, y, x]
labels = torch.tensor([int(label) for _, label in files])

epochs = -(-solver.max_iter * data.batch_size // len(files))
batches = torch.cat([torch.randperm(len(files)) for _ in range(epochs)]).split(data.batch_size)
losses = []
for batch in batches[: solver.max_iter]:
    tops, lefts = (torch.randint(choices, batch.shape) for choices in crops.shape[1:3])
    pixels = (crops[batch, tops, lefts][:, None].float() - transform.mean_value[0]) / transform.std_value[0]
    optimizer.zero_grad()
    loss = net(pixels.to(memory_format=torch.channels_last), labels[batch])
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
torch.save(net.state_dict(), "trained.pt")
Path("torch.loss").write_text(str(np.mean(losses[-solver.average_loss :])))
