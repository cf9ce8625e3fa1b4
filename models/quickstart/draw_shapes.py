"""Draws a synthetic image set: six kinds of shape, in random colours and poses, on noise.

Usage: python draw_shapes.py FOLDER

Writes FOLDER/images/, FOLDER/train.txt and FOLDER/test.txt.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

SIZE = 36
# The corners' distances from the centre, going round.
SHAPES = {
    "disc": [0.85] * 24,
    "triangle": [1.1] * 3,
    "square": [1.0] * 4,
    "needle": [1.1, 0.3] * 2,
    "cross": [1.1, 0.35] * 4,
    "star": [1.1, 0.5] * 6,
}


def draw(radii: list[float], random: np.random.Generator) -> np.ndarray:
    angles = random.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.array(radii)[:, None]
    corners = corners * random.uniform(9, 13) + SIZE / 2 + random.uniform(-3, 3, 2)
    image = np.full((SIZE, SIZE, 3), random.integers(0, 110, 3), np.uint8)
    colour = random.integers(130, 256, 3).tolist()
    cv2.fillPoly(image, [np.round(corners * 16).astype(np.int32)], colour, cv2.LINE_AA, shift=4)
    return np.clip(image + random.normal(0, 12, image.shape), 0, 255).astype(np.uint8)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for split, count in [("train", 500), ("test", 100)]:
        lines = []
        for label, (shape, radii) in enumerate(SHAPES.items()):
            for index in range(count):
                name = f"{split}_{shape}_{index}.png"
                cv2.imwrite(str(folder / "images" / name), draw(radii, random))
                lines.append(f"{name} {label}\n")
        (folder / f"{split}.txt").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
