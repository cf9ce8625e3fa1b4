"""An embedding layer and an ArcFace classifier, written plainly in PyTorch."""

import torch
from torch import nn
from torch.nn import functional

from caffepy.schema import pb


class PlainHead(nn.Module):
    def __init__(self, net: pb.NetParameter) -> None:
        super().__init__()
        source, embedding, head = net.layer
        width, classes = embedding.inner_product_param.num_output, head.inner_product_param.num_output
        self.embedding = nn.Linear(source.input_param.shape[0].dim[1], width)
        self.centres = nn.Parameter(0.01 * torch.randn(classes, width))
        self.scale, self.margin = head.margin_param.scale, head.margin_param.m2

    def optimizer(self, solver: pb.SolverParameter) -> torch.optim.SGD:
        rates = {"lr": solver.base_lr, "momentum": solver.momentum, "weight_decay": solver.weight_decay}
        return torch.optim.SGD(self.parameters(), fused=True, **rates)

    def forward(self, data: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        features = functional.normalize(self.embedding(data))
        cosines = functional.linear(features, functional.normalize(self.centres))
        angles = cosines.gather(1, label[:, None]).float().clamp(-0.999999, 0.999999).acos()
        logits = cosines.scatter(1, label[:, None], (angles + self.margin).cos().to(cosines.dtype))
        return functional.cross_entropy(self.scale * logits, label)
