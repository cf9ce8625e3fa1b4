"""Each margin in plain PyTorch, on whole matrices. A margin takes cosines, labels and feature lengths, and
gives the cosines with the margin and any further term of the loss."""

from math import cos, pi, sin

import torch
from torch.nn.functional import cross_entropy, normalize


def true_of(cosines, labels):
    return cosines.gather(1, labels[:, None])


def with_true(cosines, labels, values):
    return cosines.scatter(1, labels[:, None], values)


def straight_through(true, values):
    return true + (values - true).detach()


class StraightArcFace:
    running = ()

    def __call__(self, cosines, labels, lengths):
        true = true_of(cosines, labels)
        return with_true(cosines, labels, straight_through(true, (true.acos() + 0.5).cos())), 0


class CosFace:
    running = ()

    def __call__(self, cosines, labels, lengths):
        return with_true(cosines, labels, true_of(cosines, labels) - 0.375), 0


class AdaFace:
    def __init__(self, rate=0.01, h=0.333, m=0.4, as_cvlface=False, running=(20, 100)):
        self.rate, self.h, self.m, self.as_cvlface, self.running = rate, h, m, as_cvlface, running

    def __call__(self, cosines, labels, lengths):
        lengths, eps = lengths.detach().clamp(0.001, 100), 0.001
        batch = (lengths.mean(), lengths.std())
        self.running = [
            self.rate * new + (1 - self.rate) * old for new, old in zip(batch, self.running, strict=True)
        ]
        mean, deviation = self.running
        quality = (self.h * (lengths - mean) / (deviation + eps)).clamp(-1, 1)
        cosines = cosines if self.as_cvlface else cosines.clamp(eps - 1, 1 - eps)
        true = true_of(cosines, labels)
        angles = true.acos() - self.m * quality
        values = (
            straight_through(true, angles.cos()) if self.as_cvlface else angles.clamp(eps, pi - eps).cos()
        )
        return with_true(cosines, labels, values - self.m * (1 + quality)), 0


class CurricularFace:
    def __init__(self, rate=0.01, running=(0,)):
        self.rate, self.running = rate, running

    def __call__(self, cosines, labels, lengths):
        true, m = true_of(cosines, labels), 0.5
        t = self.rate * true.detach().mean() + (1 - self.rate) * self.running[0]
        self.running = [t]
        margined = (true.acos() + m).cos()
        cosines = torch.where(cosines > margined, cosines * (t + cosines), cosines)
        return with_true(cosines, labels, torch.where(true > cos(pi - m), margined, true - m * sin(m))), 0


class MagFace:
    running = ()

    def __call__(self, cosines, labels, lengths):
        true, a = true_of(cosines, labels), lengths.clamp(10, 110)
        values = torch.where(true > 0, (true.acos() + 0.45 + 0.35 * (a - 10) / 100).cos(), true)
        return with_true(cosines, labels, values), 35 * (1 / a + a / 110**2).mean()


def loss_and_accuracy(margin, x, w, labels, sub_centers=1, threshold=0, scale=64):
    cosines = (normalize(x) @ normalize(w).T).view(len(x), -1, sub_centers).max(2).values
    accuracy = (cosines.argmax(1) == labels).double().mean()
    if threshold:
        cosines = with_true(cosines * (cosines <= threshold), labels, true_of(cosines, labels))
    cosines, further = margin(cosines, labels, x.norm(dim=1, keepdim=True))
    return cross_entropy(scale * cosines, labels) + further, accuracy
