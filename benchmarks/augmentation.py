"""Times the Augment layer beside a training step of iresnet50, taking turns in one process.

The layer is timed by itself, since its cost is less than the difference between two equal steps."""

import argparse
import statistics
import time

import numpy as np
from distillation import SOLVER, backbone, feed, full_head, print_table

from caffepy import logs
from caffepy.devices import DeviceRequest
from caffepy.schema import parse_solver
from caffepy.solver.solver import Solver

CLASSES = 1000  # few, so that the step is nearly all backbone
PASSES = 20  # of the layer in one turn, so that its rare steps count as often as they come
SETTINGS = {
    "AdaFace's preset": "preset: ADAFACE",
    "every step, on every image": "warp { rotation: 20 zoom: 0.2 shift: 0.1 } crop {} shrink {} blur {} "
    "color { brightness: 0.5 contrast: 0.5 saturation: 0.5 hue: 20 } gray {} cutout {}",
}


def open_solver(layers: str, batch: int, device: DeviceRequest) -> Solver:
    shape = (batch, 3, 112, 112)
    shapes = f"shape {{ dim: {list(shape)} }} shape {{ dim: {batch} }}"
    source = f'layer {{ name: "data" type: "Input" top: "data" top: "label" input_param {{ {shapes} }} }}'
    solver = Solver(parse_solver(f"{SOLVER} net_param {{ {source} {layers} }}"), device)
    random = np.random.default_rng(0)
    feed(solver, random.uniform(-1, 1, shape), random.integers(CLASSES, size=batch))
    return solver


def augment_layer(fields: str) -> str:
    """With a loss, which is timed too, since a solver needs one."""
    transform = "transform_param { rgb: true mean_value: 127.5 std_value: 127.5 }"
    return (
        f'layer {{ type: "Augment" bottom: "data" top: "data" {transform} augment_param {{ {fields} }} }}'
        'layer { type: "Reduction" bottom: "data" top: "loss" loss_weight: 1 }'
    )


def seconds_each(solver: Solver, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        solver.stepper.advance()
    solver.stepper.check()  # waits for the device
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="on the first GPU, with batches of 128, not 16")
    parser.add_argument("--quick", action="store_true", help="two images and one turn, not five")
    args = parser.parse_args()
    batch, turns = (2, 1) if args.quick else (128 if args.gpu else 16, 5)
    device = DeviceRequest("gpu" if args.gpu else "cpu")
    with logs.silenced():
        net = open_solver(backbone("iresnet50", "embedding") + full_head("embedding", CLASSES), batch, device)
        layers = [open_solver(augment_layer(fields), batch, device) for fields in SETTINGS.values()]
    times = [
        [seconds_each(net, 1), *(seconds_each(layer, PASSES) for layer in layers)] for _ in range(1 + turns)
    ]
    step, *costs = map(statistics.median, zip(*times[1:], strict=True))  # The first turn warms up.
    rows = [
        [name, f"{cost * 1e3:,.1f}", f"{step * 1e3:,.0f}", f"{cost / step:.1%}"]
        for name, cost in zip(SETTINGS, costs, strict=True)
    ]
    print_table([f"batch {batch}", "Augment, ms", "iresnet50's step, ms", "of the step"], rows)


if __name__ == "__main__":
    main()
