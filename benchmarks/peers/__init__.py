"""Trains one net in caffepy, BVLC Caffe and PyTorch, a process each, from the same weights and batch.

    write_job(benchmark_net("resnet20"), folder)
    with Peer("caffepy", folder, threads=2) as peer:
        steps = peer.step(5)
        print(steps.seconds, steps.losses, peer.peak_rss())

`peers.torch_net.TorchNet` is a prototxt as a PyTorch module.
"""

from peers.job import BENCH_NETS, TRANSFORMERS, ZOO_NETS, benchmark_net, write_job
from peers.process import TORCH_COMPILED, TORCH_EAGER, Peer, Steps, is_installed

__all__ = [
    "BENCH_NETS",
    "TORCH_COMPILED",
    "TORCH_EAGER",
    "TRANSFORMERS",
    "ZOO_NETS",
    "Peer",
    "Steps",
    "benchmark_net",
    "is_installed",
    "write_job",
]
