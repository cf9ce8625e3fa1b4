"""Counts the ops and bytes of BF16 training steps planned for a GPU, beside the limits that a test holds.

Nothing runs, so it needs no GPU and gives the same figures on any machine.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from caffepy import logs
from caffepy.devices import DeviceRequest, planning_target
from caffepy.diagnose.dry_run import DryRun
from caffepy.diagnose.work import CARDS, bytes_moved, device_ops
from caffepy.program import Precision
from caffepy.program.ops import Op
from caffepy.schema import pb, read_net
from caffepy.solver.memory import Footprint

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Case:
    net: str
    batch: int
    most_ops: int
    most_gigabytes: float
    ranks: int = 1
    classes: int = 0  # replaces the last layer's

    def footprint(self) -> Footprint:
        net = read_net(ROOT / self.net)
        if self.classes:
            net.layer[-1].inner_product_param.num_output = self.classes
        solver = pb.SolverParameter(net_param=net, lr_policy="fixed", momentum=0.9)
        target = planning_target(DeviceRequest("gpu", precision=Precision.BF16))
        with logs.silenced():
            return DryRun(solver, target, self.ranks, sample_shape=(3, 112, 112)).footprint(self.batch)


CASES = {
    "iresnet50": Case("models/iresnet50/net.prototxt", 128, 650, 48, classes=10**6),
    "iresnet50-of-8": Case("models/iresnet50/net.prototxt", 128, 560, 33, ranks=8, classes=10**6),
    "resnet50": Case("benchmarks/nets/resnet50.prototxt", 256, 420, 80),
    "mobileface": Case("benchmarks/nets/mobileface.prototxt", 256, 380, 23),
    "face20": Case("benchmarks/nets/face20.prototxt", 256, 140, 10),
}


def gigabytes(ops: list[Op]) -> float:
    return sum(map(bytes_moved, ops)) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--by-op", action="store_true", help="add a row for each kind of op")
    args = parser.parse_args()
    print("| work | ops | at most | GB | at most | peak, MiB | H100, modelled ms |\n" + "| --- " * 7 + "|")
    for name in args.cases:
        case = CASES[name]
        footprint = case.footprint()
        ops = device_ops(footprint.passes)
        seconds = sum(CARDS["h100"].seconds(op, Precision.BF16) for op in ops)
        print(
            f"| {name} | {len(ops):,} | {case.most_ops} | {gigabytes(ops):.1f} | {case.most_gigabytes} "
            f"| {footprint.peak >> 20:,} | {1000 * seconds:.1f} |"
        )
        kinds = defaultdict(list)
        for op in ops if args.by_op else ():
            kinds[op.name].append(op)
        for kind, some in sorted(kinds.items()):
            print(f"| - {kind} | {len(some):,} | | {gigabytes(some):.2f} | | | |")


if __name__ == "__main__":
    main()
