"""Made-up photos with landmarks, and their embeddings in plain NumPy."""

from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

SIDE = 14
TARGETS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
NET = f"""
layer {{ name: "input" type: "Input" top: "data" input_param {{ shape {{ dim: [1, 3, {SIDE}, {SIDE}] }} }} }}
layer {{ name: "relu" type: "ReLU" bottom: "data" top: "row" relu_param {{ negative_slope: 0.5 }} }}
"""
NET_FLAGS = ("--model", "net.prototxt", "--blob", "row", "--mean", 128, "--batch-size", 4)


def moved(points, random):
    """Turned, scaled and shifted into a photo of 40 x 48, with a detector's error."""
    angle, scale = random.uniform(-0.5, 0.5), random.uniform(0.25, 0.4)
    turn = scale * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return ((points - 56) @ turn + random.uniform(18, 24, 2) + random.normal(0, 0.3, (5, 2))).round(2)


def write_faces(root, names, people, seed=0):
    """Smooth photos, a colour for each person under much noise. Gives their landmarks."""
    random = np.random.default_rng(seed)
    colours = random.uniform(110, 146, (max(people) + 1, 3))
    for name, person in zip(names, people, strict=True):
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = np.uint8(colours[person] + random.uniform(-100, 100, (4, 4, 3)))
        path.write_bytes(cv2.imencode(".png", cv2.resize(coarse, (48, 40)))[1])
    Path("net.prototxt").write_text(NET)
    return [moved(TARGETS, random) for _ in names]


def landmark_lines(names, landmarks, scores=None):
    ends = [f" {score}" for score in scores] if scores is not None else [""] * len(names)
    rows = zip(names, landmarks, ends, strict=True)
    return "".join(f"{name} {' '.join(map(str, points.flat))}{end}\n" for name, points, end in rows)


def read(path):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)


def plain_alignment(photo, points, size=(SIDE, SIDE), targets=TARGETS * SIDE / 112):
    """Solves for u = a x - b y + c and v = b x + a y + d, then looks up each pixel's source."""
    equations = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, c, d = np.linalg.lstsq(equations, targets.ravel())[0]
    v, u = np.indices(size)
    x, y = np.tensordot(np.linalg.inv([[a, -b], [b, a]]), [u - c, v - d], 1)
    planes = photo.astype(float).transpose(2, 0, 1)
    return np.dstack([map_coordinates(plane, [y, x], order=1, mode="grid-constant") for plane in planes])


def plain_embedding(pixels, mirror=True):
    values = pixels.transpose(2, 0, 1) - 128.0
    rows = np.where(values > 0, values, values / 2)
    return (rows + mirror * rows[:, :, ::-1]).ravel()
