"""Small models with the structure of the families that people import. Images are [3, 16, 16]."""

import warnings

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gated(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class ResNet(nn.Module):
    """It ends as a face net does."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.block = Residual(nn.BatchNorm2d(8), nn.Conv2d(8, 8, (3, 1), padding=(1, 0)), nn.PReLU(8))
        self.fc, self.features = nn.Linear(8 * 4 * 4, 6), nn.BatchNorm1d(6)

    def forward(self, x):
        x = functional.avg_pool2d(self.block(self.pool(self.stem(x))), 2)
        return functional.normalize(self.features(self.fc(x.view(x.size(0), -1))))


def mobilenet():
    excitation = Gated(nn.Conv2d(8, 4, 1), nn.SiLU(), nn.Conv2d(4, 8, 1), nn.Hardsigmoid())
    block = Residual(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), excitation)
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 6)]
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.Hardswish(), block, *head)


class FaceAttention(nn.Module):
    """Spelled out, with one Linear for q, k and v."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(12, 36, bias=False)

    def forward(self, x):
        samples, tokens, channels = x.shape
        parts = self.qkv(x).reshape(samples, tokens, 3, 2, channels // 2).permute(2, 0, 3, 1, 4)
        weights = (parts[0] @ parts[1].transpose(-2, -1) * 0.3).softmax(-1)
        return (weights @ parts[2]).transpose(1, 2).reshape(samples, tokens, channels)


class BiasedAttention(nn.Module):
    """Our Attention layer has no bias for the scores."""

    def __init__(self):
        super().__init__()
        self.qkv, self.bias = nn.Linear(16, 24), nn.Parameter(torch.zeros(2, 48, 48))

    def forward(self, x):
        q, k, v = self.qkv(x.flatten(1, 2)).reshape(-1, 48, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        return ((q @ k.transpose(-2, -1) + self.bias).softmax(-1) @ v).transpose(1, 2).flatten(2)


class SeparateAttention(nn.Module):
    """With PyTorch's function, and a Linear each for q, k and v."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList(nn.Linear(12, 12) for _ in range(3))

    def forward(self, x):
        q, k, v = (part(x).view(x.size(0), -1, 3, 4).transpose(1, 2) for part in self.parts)
        return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class ModuleAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(12, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 12, 8, 8)
        self.token, self.positions = nn.Parameter(torch.zeros(1, 1, 12)), nn.Parameter(torch.zeros(1, 5, 12))
        kinds = (FaceAttention, SeparateAttention, ModuleAttention)
        self.blocks = nn.Sequential(*(Residual(nn.LayerNorm(12), kind()) for kind in kinds))
        self.mlp = Residual(nn.Linear(12, 20), nn.GELU(), nn.Linear(20, 12))

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(x.shape[0], -1, -1), tokens], 1) + self.positions
        return self.mlp(self.blocks(tokens))[:, 0]


class ConvNeXt(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.stem_norm = nn.Conv2d(3, 8, 4, 4), nn.LayerNorm(8, eps=1e-6)
        self.depthwise, self.gain = nn.Conv2d(8, 8, 7, padding=3, groups=8), nn.Parameter(torch.ones(8))
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU("tanh"), nn.Linear(16, 8))

    def forward(self, x):
        x = self.stem_norm(self.stem(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        x = x + (self.gain * self.mlp(self.depthwise(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        return x.mean([-2, -1])


def randomised(make):
    """No two of its blobs are alike, so a mix-up shows."""
    torch.manual_seed(0)
    model = make().eval()
    for name, values in model.state_dict().items():
        if values.is_floating_point():
            values.uniform_(0.5, 1.5) if name.endswith("running_var") else values.normal_(0, 0.4)
    return model


def export(model, path, batch_size=2, **options):
    with warnings.catch_warnings(action="ignore"):
        sample = (torch.randn(batch_size, 3, 16, 16),)
        torch.onnx.export(
            model, sample, path, input_names=["data"], output_names=["y"], verbose=False, **options
        )
    return path
