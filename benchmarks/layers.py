"""Times single layers, forward and backward, in FP32 on the CPU beside PyTorch's operators, taking turns.

PyTorch runs in both memory layouts where it has two, and the faster one is compared."""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from caffepy.devices import DeviceRequest, open_device
from caffepy.graph import NetTracer, build_graph, trace_fill
from caffepy.graph.gradients import Gradients
from caffepy.program import Job, Role, Shape, Tensor
from caffepy.runtime import Runtime
from caffepy.schema import parse_net, pb

IMAGES = (16, 240, 28, 28)
FILLER = 'weight_filler { type: "xavier" }'


@dataclass(frozen=True)
class Subject:
    title: str
    type: str
    fields: str
    bottoms: list[Shape]
    in_torch: Callable[..., torch.Tensor]


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(256, 256)

    def forward(self, x: torch.Tensor, continues: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


SUBJECTS = [
    Subject(
        "Scale by sample and channel",
        "Scale",
        "scale_param { axis: 0 }",
        [IMAGES, IMAGES[:2]],
        lambda x, a: x * a[:, :, None, None],
    ),
    Subject(
        "Axpy", "Axpy", "", [(*IMAGES[:2], 1, 1), IMAGES, IMAGES], lambda a, x, y: torch.addcmul(y, a, x)
    ),
    Subject(
        "Global average pooling",
        "Pooling",
        "pooling_param { pool: AVE global_pooling: true }",
        [IMAGES],
        nn.AdaptiveAvgPool2d(1),
    ),
    Subject("Sigmoid", "Sigmoid", "", [IMAGES], torch.sigmoid),
    Subject("TanH", "TanH", "", [IMAGES], torch.tanh),
    Subject("Swish", "Swish", "", [IMAGES], functional.silu),
    Subject("MVN", "MVN", "", [IMAGES], functional.instance_norm),
    Subject(
        "ShuffleChannel",
        "ShuffleChannel",
        "shuffle_channel_param { group: 3 }",
        [IMAGES],
        nn.ChannelShuffle(3),
    ),
    Subject(
        "Deconvolution 4x4, stride 2",
        "Deconvolution",
        f"convolution_param {{ num_output: 64 kernel_size: 4 stride: 2 pad: 1 {FILLER} }}",
        [(16, 128, 16, 16)],
        nn.ConvTranspose2d(128, 64, 4, 2, 1),
    ),
    Subject(
        "Convolution 3x3x3",
        "Convolution",
        f"convolution_param {{ num_output: 64 kernel_size: 3 pad: 1 {FILLER} }}",
        [(2, 64, 8, 28, 28)],
        nn.Conv3d(64, 64, 3, padding=1),
    ),
    Subject(
        "LSTM, 32 steps",
        "LSTM",
        f"recurrent_param {{ num_output: 256 {FILLER} }}",
        [(32, 32, 256), (32, 32)],
        Lstm(),
    ),
]


def caffepy_pass(subject: Subject, threads: int) -> Callable[[], None]:
    names = [f"x{index}" for index in range(len(subject.bottoms))]
    shapes = "".join(f"shape {{ dim: {list(shape)} }} " for shape in subject.bottoms)
    net = parse_net(
        f"force_backward: true layer {{ type: 'Input' top: {names} input_param {{ {shapes} }} }}"
        f"layer {{ name: 'subject' type: '{subject.type}' bottom: {names} top: 'y' {subject.fields} }}"
    )
    device = open_device(DeviceRequest("cpu", threads=threads))
    runtime = Runtime(device, Job(device.target))
    graph = build_graph(net, pb.NetState(phase=pb.TRAIN), runtime.job)
    runtime.load(trace_fill(graph)).run()
    tracer, (top,) = NetTracer(graph), graph.outputs
    tracer.forward()
    seed = tracer.gradients[top] = Tensor.allocate("seed", top.shape, tracer.trace.real, Role.DATA)
    tracer.backward(Gradients(graph, {}))
    for gradient in tracer.gradients.values():
        tracer.trace.keep(gradient)
    for tensor in (seed, *(tracer.values[value] for value in graph.nodes[0].tops)):
        runtime.memory.write(tensor, np.random.default_rng(0).random(tensor.shape, np.float32))
    return runtime.load(tracer.program()).run


def torch_pass(subject: Subject, channels_last: bool) -> Callable[[], None]:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
    bottoms = [
        torch.rand(shape).contiguous(memory_format=layouts.get(len(shape), torch.contiguous_format))
        for shape in subject.bottoms
    ]
    wanted = [each.requires_grad_() for each in bottoms]
    wanted += subject.in_torch.parameters() if isinstance(subject.in_torch, nn.Module) else []
    seed = torch.rand_like(subject.in_torch(*bottoms))

    def run() -> None:
        torch.autograd.grad(subject.in_torch(*bottoms), wanted, seed, allow_unused=True)

    return run


def best_times(passes: list[Callable[[], None]], turns: int) -> list[float]:
    best = [float("inf")] * len(passes)
    for _ in range(turns):
        for index, run in enumerate(passes):
            time.sleep(0.02)  # lets the other's threads stop spinning
            for _ in range(3):
                start = time.perf_counter()
                run()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--quick", action="store_true", help="two turns each, not ten")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print("| layer | bottom | caffepy, ms | PyTorch, ms | PyTorch / caffepy |")
    print("| --- | --- | ---: | ---: | ---: |")
    for subject in SUBJECTS:
        passes = [caffepy_pass(subject, args.threads), torch_pass(subject, False), torch_pass(subject, True)]
        ours, *theirs = best_times(passes, 2 if args.quick else 10)
        shape = "x".join(map(str, max(subject.bottoms, key=np.prod)))
        times = f"{ours * 1e3:.2f} | {min(theirs) * 1e3:.2f} | {min(theirs) / ours:.2f}"
        print(f"| {subject.title} | {shape} | {times} |", flush=True)


if __name__ == "__main__":
    main()
