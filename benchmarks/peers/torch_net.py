"""A prototxt as the PyTorch module that somebody would write for it."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from caffepy.errors import UserError
from caffepy.schema import pb, where
from caffepy.weights import read_weights

LARGEST_LOSS = -math.log(torch.finfo(torch.float32).tiny)


class TorchNet(nn.Module):
    """Takes the tops of the net's first layer and returns the top of its last."""

    def __init__(self, net: pb.NetParameter, caffemodel: str | Path) -> None:
        super().__init__()
        stored = read_weights(caffemodel)
        source, *layers = net.layer
        self.inputs = list(source.top)
        self.steps = nn.ModuleList()
        self.wiring: list[tuple[list[str], str]] = []
        self.by_multipliers: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        flat = {layer.top[0] for layer in layers if layer.type == "InnerProduct"}
        while layers:
            layer = last = layers.pop(0)
            if layer.type == "BatchNorm" and layers and layers[0].type == "Scale":
                last = layers.pop(0)
            blobs = [] if last.type == "BatchNorm" else [blob.read() for blob in stored.get(last.name, [])]
            if layer.type == "BatchNorm":
                norm = nn.BatchNorm1d if layer.bottom[0] in flat else nn.BatchNorm2d
                module = norm(stored[layer.name][0].shape[0], layer.batch_norm_param.eps, affine=bool(blobs))
            else:
                module = _module(layer, blobs)
            self._adopt(module, blobs, last.param)
            self.steps.append(module)
            self.wiring.append((list(layer.bottom), last.top[0]))
        # Like local variables in a hand-written module, blobs are dropped after their last use.
        last_uses = {name: index for index, (bottoms, _) in enumerate(self.wiring) for name in bottoms}
        self.dropped = [[name for name, at in last_uses.items() if at == i] for i in range(len(self.steps))]

    def _adopt(self, module: nn.Module, blobs: list[np.ndarray], specs: Sequence[pb.ParamSpec]) -> None:
        for index, (parameter, blob) in enumerate(zip(module.parameters(), blobs, strict=True)):
            parameter.data.numpy()[...] = blob.reshape(parameter.shape)
            spec = specs[index] if index < len(specs) else pb.ParamSpec()
            self.by_multipliers[spec.lr_mult, spec.decay_mult].append(parameter)

    def optimizer(self, solver: pb.SolverParameter) -> torch.optim.SGD:
        """Caffe's SGD, as long as the rate is fixed."""
        groups = [
            {"params": parameters, "lr": solver.base_lr * rate, "weight_decay": solver.weight_decay * decay}
            for (rate, decay), parameters in self.by_multipliers.items()
        ]
        return torch.optim.SGD(groups, momentum=solver.momentum, fused=True)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        blobs = dict(zip(self.inputs, inputs, strict=True))
        for module, (bottoms, top), dropped in zip(self.steps, self.wiring, self.dropped, strict=True):
            result = module(*[blobs[name] for name in bottoms])
            for name in dropped:
                del blobs[name]
            blobs[top] = result
        return blobs[top]


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


class Bias(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.table


class ArcFace(nn.Module):
    """Written as face libraries write it."""

    def __init__(self, shape: tuple[int, ...], margin: pb.MarginParameter) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.empty(shape))
        self.scale, self.margin = margin.scale, margin.m2

    def forward(self, features: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        cosines = functional.linear(functional.normalize(features), functional.normalize(self.centres))
        angles = cosines.gather(1, label[:, None]).float().clamp(-0.999999, 0.999999).acos()
        logits = cosines.scatter(1, label[:, None], (angles + self.margin).cos().to(cosines.dtype))
        return functional.cross_entropy(self.scale * logits, label)


def _module(layer: pb.LayerParameter, blobs: list[np.ndarray]) -> nn.Module:
    match layer.type:
        case "Convolution":
            return _convolution(layer.convolution_param, blobs[0].shape)
        case "InnerProduct":
            outputs, inputs = blobs[0].shape
            return nn.Sequential(
                nn.Flatten(layer.inner_product_param.axis), nn.Linear(inputs, outputs, bias=len(blobs) > 1)
            )
        case "Pooling":
            return _pooling(layer.pooling_param)
        case "ReLU" if not layer.relu_param.negative_slope:
            return nn.ReLU(inplace=layer.bottom == layer.top)
        case "ReLU6":
            return nn.ReLU6()  # In place, autograd would copy the input.
        case "LayerNorm" if layer.layer_norm_param.axis == -1:
            return nn.LayerNorm(blobs[0].size, layer.layer_norm_param.eps)
        case "Attention" if not layer.attention_param.HasField("scale"):
            return Function(partial(_attention, heads=layer.attention_param.num_heads))
        case "Bias" if blobs and blobs[0].ndim > 1:
            return Bias(blobs[0].shape)
        case "Permute":
            return Function(partial(torch.permute, dims=tuple(layer.permute_param.order)))
        case "Reshape":
            sizes = tuple(layer.reshape_param.shape.dim)
            return Function(lambda x: x.reshape([size or x.shape[axis] for axis, size in enumerate(sizes)]))
        case "PReLU":
            return nn.PReLU(blobs[0].size)
        case "LRN":
            lrn = layer.lrn_param
            return nn.LocalResponseNorm(lrn.local_size, lrn.alpha, lrn.beta, lrn.k)
        case "Eltwise" if len(layer.bottom) == 2 and not layer.HasField("eltwise_param"):
            return Function(torch.add)
        case "Concat":
            axis = layer.concat_param.axis
            return Function(lambda *parts: torch.cat(parts, axis))
        case "Dropout":
            return nn.Dropout(layer.dropout_param.dropout_ratio)
        case "SoftmaxWithLoss":
            return Function(_softmax_loss)
        case "InnerProductSoftmaxWithLoss" if layer.margin_param.m2:
            return ArcFace(blobs[0].shape, layer.margin_param)
    raise UserError(f"{where(layer)}: this {layer.type} layer has no PyTorch twin; add one to {__file__}")


def _attention(x: torch.Tensor, heads: int) -> torch.Tensor:
    """By PyTorch's fused kernel, which keeps no tokens x tokens matrix either."""
    q, k, v = x.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def _softmax_loss(scores: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """Caffe caps each sample's loss, but not its gradient."""
    losses = functional.cross_entropy(scores.flatten(1), label, reduction="none")
    return (losses - (losses.detach() - LARGEST_LOSS).relu()).mean()


def _convolution(param: pb.ConvolutionParameter, shape: tuple[int, ...]) -> nn.Module:
    def pair(values: Sequence[int], default: int) -> tuple[int, int]:
        return (values[0], values[-1]) if values else (default, default)

    return nn.Conv2d(
        shape[1] * param.group,
        shape[0],
        (shape[2], shape[3]),
        pair(param.stride, 1),
        pair(param.pad, 0),
        pair(param.dilation, 1),
        param.group,
        param.bias_term,
    )


def _pooling(param: pb.PoolingParameter) -> nn.Module:
    is_max = param.pool == param.MAX
    if param.global_pooling:
        return nn.AdaptiveMaxPool2d(1) if is_max else nn.AdaptiveAvgPool2d(1)
    pooling = nn.MaxPool2d if is_max else nn.AvgPool2d
    return pooling(param.kernel_size, param.stride, param.pad, ceil_mode=True)
