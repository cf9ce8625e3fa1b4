"""The memory plan: its savings, the accuracy of the dry run, the price of a budget, and planning time."""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from math import ceil
from pathlib import Path

from peers import BENCH_NETS, TORCH_COMPILED, TORCH_EAGER, Peer, benchmark_net, is_installed, write_job
from peers.job import NETS, SOLVER

from caffepy.devices import DeviceRequest, planning_target
from caffepy.diagnose.dry_run import DryRun
from caffepy.schema import parse_net, pb, read_net, to_text

MIB = 2**20
THREADS = 2
HEAD = """
layer { name: "data" type: "DummyData" top: "x" top: "label" dummy_data_param {
  shape { dim: 512 dim: 256 } shape { dim: 512 } data_filler { type: "gaussian" } data_filler { value: 1 } } }
layer { name: "fc" type: "InnerProductSoftmaxWithLoss" bottom: "x" bottom: "label" top: "loss"
  inner_product_param { num_output: 200000 weight_filler { type: "gaussian" std: 0.01 } } }
"""
# A child's ru_maxrss starts at its parent's, so the child reports its own high-water mark.
TRAIN_AND_REPORT = """
import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
runpy.run_module("caffepy", run_name="__main__")
"""


def footprint(net, phase="TRAIN"):
    subject = pb.SolverParameter(net_param=net, momentum=0.9) if phase == "TRAIN" else net
    return DryRun(subject, planning_target(DeviceRequest("cpu", threads=THREADS))).footprint()


def saving(plan):
    return 1 - plan.activations / plan.activations_unplanned


def table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def predicted_and_measured(net, folder):
    (folder / "net.prototxt").write_text(to_text(net))
    (folder / "solver.prototxt").write_text(SOLVER + "max_iter: 2 display: 1")

    def output(*words):
        command = [sys.executable, *words, "--solver", "solver.prototxt", "--cpu"]
        return subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)

    predicted = json.loads(output("-m", "caffepy", "dry-run", "--json"))["peak"]
    return predicted / MIB, int(output("-c", TRAIN_AND_REPORT, "train")) / 1024


def plans(folder):
    rows = []
    nets = {name: read_net(NETS / f"{name}.prototxt") for name in BENCH_NETS}
    for name, net in (nets | {"fused head, 200,000 x 256": parse_net(HEAD)}).items():
        training, (predicted, measured) = footprint(net), predicted_and_measured(net, folder)
        savings = [
            f"{saving(plan):.0%}" if name in nets else "" for plan in (training, footprint(net, "TEST"))
        ]
        packing = f"{training.plan.nbytes / training.plan.lower_bound:.3f}"
        rows.append([name, *savings, packing, f"{predicted:.0f}", f"{measured:.0f}"])
    table(
        ["net", "saved in training", "in inference", "arena / live bytes", "predicted MiB", "measured MiB"],
        *rows,
    )


def beside_peers(folder, name, peers):
    write_job(benchmark_net(name), folder)
    peaks = {}
    for kind in filter(is_installed, ("caffepy", *peers)):
        with Peer(kind, folder, THREADS, keep_freed_memory=False) as peer:
            peer.step(2)
            peaks[kind] = peer.peak_rss() / MIB
    rows = [[kind, f"{peak:.0f}", f"{peaks['caffepy'] / peak:.0%}"] for kind, peak in peaks.items()]
    table([f"{name} in", "peak MiB", "ours as a share"], *rows)


def time_ratios(turns):
    """Of each peer's step over the first's, from steps taken in turns."""
    return [
        statistics.median(turn[i].seconds[0] / turn[0].seconds[0] for turn in turns)
        for i in range(len(turns[0]))
    ]


def dropping(folder, rounds, names=("face20", "mobileface", "resnet50")):
    """What the pass drop_activations saves, and the time that it costs. It leaves the smaller nets alone."""
    rows = []
    for name in names:
        with ExitStack() as stack:
            peers, savings = [], []
            for disabled in (["drop_activations"], []):
                net = benchmark_net(name)
                net.disable_pass.extend(disabled)
                (job := folder / f"{name}{len(peers)}").mkdir()
                write_job(net, job)
                peers.append(stack.enter_context(Peer("caffepy", job, THREADS)))
                savings.append(f"{saving(footprint(net)):.0%}")
            turns = [[peer.step() for peer in peers] for _ in range(rounds + 1)][1:]
        rows.append([name, *savings, f"{time_ratios(turns)[1]:.3f}x"])
    table(["net", "saved without drop_activations", "with it", "step time with it"], *rows)


def budgets(folder, rounds):
    net = benchmark_net("resnet50")
    plain, peers = footprint(net), {}
    with ExitStack() as stack:
        for goal in (0, 0.7, 0.75):
            cut = max(0, plain.activations - (1 - goal) * plain.activations_unplanned)
            net.mem_param.budget_mb = plain.peak // MIB - ceil(cut / MIB) - 4 if cut else 0
            (job := folder / f"budget{goal}").mkdir()
            write_job(net, job)
            name = (f"{net.mem_param.budget_mb:.0f}" if cut else "none", f"{saving(footprint(net)):.0%}")
            peers[name] = stack.enter_context(Peer("caffepy", job, THREADS))
        steps = [[peer.step() for peer in peers.values()] for _ in range(rounds + 1)][1:]
        assert all(len({tuple(step.losses) for step in turn}) == 1 for turn in steps), "the losses differ"
        rows = zip(peers.items(), time_ratios(steps), strict=True)
        table(
            ["resnet50 budget_mb", "activations saved", "measured MiB", "step time"],
            *([*name, f"{peer.peak_rss() / MIB:.0f}", f"{ratio:.2f}x"] for (name, peer), ratio in rows),
        )


def residual_net(layers):
    net = pb.NetParameter()
    shape = pb.BlobShape(dim=[8, 16, 16, 16])
    net.layer.add(name="x0", type="Input", top=["x0"], input_param=pb.InputParameter(shape=[shape]))
    for block in range(layers // 5):
        x, y, z = f"x{block}", f"y{block}", f"x{block + 1}"
        kernel = pb.ConvolutionParameter(num_output=16, kernel_size=[3], pad=[1])
        net.layer.add(name=y, type="Convolution", bottom=[x], top=[y], convolution_param=kernel)
        for kind in ("BatchNorm", "Scale"):
            net.layer.add(name=f"{kind}{block}", type=kind, bottom=[y], top=[y])
        net.layer.add(name=z, type="Eltwise", bottom=[x, y], top=[z])
        net.layer.add(name=f"relu{block}", type="ReLU", bottom=[z], top=[z])
    net.layer[-1].loss_weight.append(1)
    return net


def planning_time():
    seconds, peaks = {100: [], 1000: [], 10000: []}, {}
    for layers in [*seconds] * 5:
        net = residual_net(layers)
        gc.collect()  # or a small net would pay for freeing a large one
        start = time.perf_counter()
        peaks[layers] = footprint(net).peak
        seconds[layers].append(time.perf_counter() - start)
    rows = [[f"{n:,}", f"{statistics.median(seconds[n]):.2f}", f"{peaks[n] / MIB:.0f}"] for n in seconds]
    table(["layers", "seconds to trace and plan", "peak MiB"], *rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="of plans, dropping, peers, vit, budgets and planning; by default all"
    )
    parser.add_argument("--compile", action="store_true", help="in vit, also try torch.compile")
    parser.add_argument("--quick", action="store_true", help="fewer timed steps")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "plans": lambda: plans(Path(name)),
            "dropping": lambda: dropping(Path(name), 2 if args.quick else 15),
            "peers": lambda: beside_peers(Path(name), "resnet50", ("caffe", *TORCH_EAGER)),
            "vit": lambda: beside_peers(Path(name), "vit_t", TORCH_EAGER + TORCH_COMPILED * args.compile),
            "budgets": lambda: budgets(Path(name), 2 if args.quick else 7),
            "planning": planning_time,
        }
        for part in args.parts or parts:
            parts[part]()


if __name__ == "__main__":
    main()
