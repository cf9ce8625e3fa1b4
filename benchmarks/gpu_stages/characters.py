"""Made-up characters in zips like Omniglot's, for a machine that lacks the real ones."""

import zipfile
from pathlib import Path

import cv2
import numpy as np

SIZE = 105
CHARACTERS_IN_A_RUN = 20


def scribbles(characters: int, drawings: int, seed: int) -> np.ndarray:
    """Ink as [character, drawing, y, x]. A character is three bent strokes, which each drawing shifts."""
    random = np.random.default_rng(seed)
    corners = random.uniform(15, SIZE - 15, (characters, 1, 3, 3, 2))
    corners = corners + random.normal(0, 6, (characters, drawings, 3, 3, 2))
    ink = np.zeros((characters, drawings, SIZE, SIZE), np.uint8)
    for index in np.ndindex(characters, drawings):
        cv2.polylines(ink[index], list(corners[index].astype(np.int32)), False, 1, thickness=2)
    return ink


def png(ink: np.ndarray) -> bytes:
    return cv2.imencode(".png", 255 * (1 - ink), [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()


def write_zips(folder: Path, background: np.ndarray, examples: np.ndarray, queries: np.ndarray) -> None:
    """`examples` and `queries` are [run, character, y, x]. As in the real runs, the queries are shuffled."""
    with zipfile.ZipFile(folder / "images_background.zip", "w") as archive:
        for character, drawing in np.ndindex(background.shape[:2]):
            alphabet, number = divmod(character, 40)
            home = f"images_background/Alphabet_({alphabet:02})/character{number + 1:02}"
            name = f"{home}/{character + 1:04}_{drawing + 1:02}.png"
            archive.writestr(name, png(background[character, drawing]))
    with zipfile.ZipFile(folder / "all_runs.zip", "w") as archive:
        for run in range(len(examples)):
            home, answers = f"run{run + 1:02}", ""
            for item, character in enumerate(np.random.default_rng(run).permutation(CHARACTERS_IN_A_RUN)):
                query = f"{home}/test/item{item + 1:02}.png"
                example = f"{home}/training/class{character + 1:02}.png"
                archive.writestr(query, png(queries[run, character]))
                archive.writestr(example, png(examples[run, character]))
                answers += f"{query} {example}\n"
            archive.writestr(f"{home}/class_labels.txt", answers)


def write_made_up_zips(folder: Path, characters: int, runs: int) -> None:
    unseen = scribbles(runs * CHARACTERS_IN_A_RUN, 2, seed=2).reshape(runs, -1, 2, SIZE, SIZE)
    write_zips(folder, scribbles(characters, 20, seed=1), unseen[:, :, 0], unseen[:, :, 1])
