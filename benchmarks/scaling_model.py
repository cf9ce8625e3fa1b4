"""A model, not a measurement: where a face net and its sharded head stop scaling on a cluster of H100s.

The bytes, operations and memory come from tracing models/iresnet50 for each job, as the dry run does, and
each op takes the time that `dry-run --card` gives it. The networks' rates are assumptions. The step is

    backbone + head + exchanges inside the head + the gradient transfer that backward cannot hide

with ring algorithms at each level, and no stragglers, congestion or wait for data. Efficiency is the speed
per GPU over that of the backbone alone on one GPU.
"""

import argparse
from dataclasses import dataclass
from math import log2
from pathlib import Path

from caffepy import logs
from caffepy.devices import DeviceRequest, planning_target
from caffepy.diagnose.dry_run import DryRun
from caffepy.diagnose.work import CARDS, device_ops
from caffepy.program import Precision
from caffepy.program.ops import Collective, ReduceBucket, Stage
from caffepy.schema import pb, read_net
from caffepy.solver.memory import Footprint

NET = Path(__file__).resolve().parents[1] / "models" / "iresnet50" / "net.prototxt"
BATCH = 128
GPUS_PER_NODE = 8
GPU_BYTES = 80e9
HEADS = {"replicated": (False, 1.0), "sharded": (True, 1.0), "sharded, 10% sampled": (True, 0.1)}
CARD = CARDS["h100"]
# Bytes a second out of a node.
NETWORKS = {"8 x 400 Gbit/s": 400e9, "100 Gbit/s": 12.5e9, "10 Gbit/s": 1.25e9}


@dataclass(frozen=True)
class Cluster:
    gpus: int
    network: float
    rates: argparse.Namespace

    def one_way(self, nbytes: int) -> float:
        """An allgather or a reduce-scatter of a tensor this large. An allreduce is one of each."""
        local, nodes = min(self.gpus, GPUS_PER_NODE), max(1, self.gpus // GPUS_PER_NODE)
        inside = nbytes * (local - 1) / local / (self.rates.nvlink * 1e9)
        across = nbytes * (nodes - 1) / nodes / self.network
        return float(inside + across + self.rates.latency * 1e-6 * log2(self.gpus))

    def seconds(self, op: Collective) -> float:
        ways = 1 if op.source.nbytes != op.target.nbytes else 2
        return ways * self.one_way(max(op.source.nbytes, op.target.nbytes))

    def step(self, footprint: Footprint) -> tuple[float, float, float, float]:
        """The seconds of the backbone, the head, its exchanges, and the gradients left unhidden."""
        program = footprint.passes[0]  # Any other only copies BatchNorm's statistics.
        times = {op: CARD.seconds(op, Precision.BF16) for op in device_ops([program])}
        head = sum(seconds for op, seconds in times.items() if op.layer == "head")
        backward = sum(
            seconds for op, seconds in times.items() if op.layer != "head" and op.stage is Stage.BACKWARD
        )
        collectives = [op for op in program.ops if isinstance(op, Collective)]
        buckets = [self.seconds(op) for op in collectives if isinstance(op, ReduceBucket)]
        exchanges = sum(self.seconds(op) for op in collectives if not isinstance(op, ReduceBucket))
        # The last bucket cannot start before backward ends.
        unhidden = max([*buckets[-1:], sum(buckets) - backward, 0])
        return sum(times.values()) - head, head, exchanges, unhidden


def trace(gpus: int, classes: int, sharded: bool = True, sample_rate: float = 1) -> Footprint:
    net = read_net(NET)
    head = net.layer[-1]
    head.inner_product_param.num_output, head.need_model_parallel, head.sample_rate = (
        classes,
        sharded,
        sample_rate,
    )
    solver = pb.SolverParameter(net_param=net, lr_policy="fixed", momentum=0.9)
    target = planning_target(DeviceRequest("gpu", precision=Precision.BF16))
    with logs.silenced():
        return DryRun(solver, target, gpus, sample_shape=(3, 112, 112)).footprint(BATCH)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def efficiency(backbone_alone: float, parts: tuple[float, ...]) -> str:
    return f"{backbone_alone / sum(parts):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nvlink", type=float, default=350, help="GB/s each way inside a node")
    parser.add_argument("--latency", type=float, default=5, help="microseconds for each doubling of the GPUs")
    parser.add_argument("--quick", action="store_true", help="fewer rows")
    rates = parser.parse_args()
    sizes = (8, 512) if rates.quick else (8, 64, 512)
    assumed = " ".join(f"--{name} {value:g}" for name, value in vars(rates).items() if name != "quick")
    print(f"Modelled, not measured. Assumed: {assumed}")
    backbone = Cluster(1, 1, rates).step(trace(1, 1000))[0]
    print(
        f"The backbone alone on an {CARD.name}: {1000 * backbone:.1f} ms, or {BATCH / backbone:,.0f} images/s"
    )

    header("GPUs, 100,000 classes", "gradients, MiB", *(f"efficiency at {name}" for name in NETWORKS))
    for gpus in sizes:
        footprint = trace(gpus, 100_000)
        steps = (Cluster(gpus, network, rates).step(footprint) for network in NETWORKS.values())
        shares = (efficiency(backbone, parts) for parts in steps)
        row(gpus, footprint.communicated["ReduceBucket"] >> 20, *shares)

    name, network = "100 Gbit/s", NETWORKS["100 Gbit/s"]
    times = ("head, ms", "exchanges, ms", "unhidden gradients, ms")
    header(f"classes, at {name}", "GPUs", "head", "GiB a GPU", *times, "efficiency")
    for classes in (10**6, 10**8) if rates.quick else (10**6, 10**7, 10**8):
        for gpus in sizes:
            for kind, settings in HEADS.items():
                if kind == "replicated" and classes > 10**6:
                    continue
                footprint = trace(gpus, classes, *settings)
                parts = Cluster(gpus, network, rates).step(footprint)
                cells = [*(f"{1000 * seconds:.1f}" for seconds in parts[1:]), efficiency(backbone, parts)]
                shown = cells if footprint.peak <= GPU_BYTES else ["", "", "", "does not fit"]
                row(f"{classes:,}", gpus, kind, f"{footprint.peak / 2**30:.1f}", *shown)


if __name__ == "__main__":
    main()
