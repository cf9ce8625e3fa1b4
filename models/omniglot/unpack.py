"""Unpacks Omniglot's zips into one folder for each character, which is what convert_imageset takes.

FOLDER/background has the characters to train on. FOLDER/one_shot has 20 characters for each one-shot run,
each with two drawings: example.png, and query.png, which is to be matched with it.

Omniglot is by Lake, Salakhutdinov and Tenenbaum (Science, 2015).
"""

import argparse
import re
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import TypeVar

CHARACTERS_IN_A_RUN = 20
# Names that start with a dot are what macOS adds to a zip.
DRAWING = re.compile(
    r"(?:.*/)?images_(?P<part>[a-z]+)[^/]*/(?P<alphabet>[^/]+)/(?P<character>[^/]+)/[^./][^/]*\.png"
)
ANSWERS = re.compile(r"(?P<root>(?:.*/)?)run\d+/class_labels\.txt")

Files = dict[str, bytes]  # by their paths in the output
Alphabet = list[list[bytes]]  # PNG files, by character and then by who drew it
Part = TypeVar("Part")


def alphabets(archive: zipfile.ZipFile, part: str) -> list[Alphabet]:
    """Those of images_background.zip or of images_evaluation.zip, in the order of their names."""
    found: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(archive.namelist()):
        if (match := DRAWING.fullmatch(name)) and match["part"] == part:
            found[match["alphabet"]][match["character"]].append(archive.read(name))
    if not found:
        raise ValueError(f"it has no images_{part}/ALPHABET/CHARACTER/*.png; give images_{part}.zip")
    return [list(characters.values()) for characters in found.values()]


def background(archive: zipfile.ZipFile) -> Files:
    return {
        f"{character:04}/{number:02}.png": drawing
        for character, drawings in enumerate(chain(*alphabets(archive, "background")))
        for number, drawing in enumerate(drawings)
    }


def one_shot(archive: zipfile.ZipFile) -> Files:
    runs = list(filter(None, map(ANSWERS.fullmatch, sorted(archive.namelist()))))
    if not runs:
        raise ValueError("it has no run01/class_labels.txt; give all_runs.zip")
    files = {}
    for run, answers in enumerate(runs):
        names = [answers["root"] + name for name in archive.read(answers[0]).decode("utf-8-sig").split()]
        if len(names) != 2 * CHARACTERS_IN_A_RUN or not set(names) <= set(archive.namelist()):
            raise ValueError(f"{answers[0]} does not pair {CHARACTERS_IN_A_RUN} drawings; download it again")
        for character, (query, example) in enumerate(zip(names[::2], names[1::2], strict=True)):
            files[f"{run:02}_{character:02}/example.png"] = archive.read(example)
            files[f"{run:02}_{character:02}/query.png"] = archive.read(query)
    return files


def read(path: Path, part: Callable[[zipfile.ZipFile], Part]) -> Part:
    try:
        with zipfile.ZipFile(path) as archive:
            return part(archive)
    except (zipfile.BadZipFile, zlib.error) as error:
        sys.exit(f"{path}: {error}; download it again, as a raw file and not as a web page")
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}; models/omniglot/README.md says where to get it")
    except ValueError as error:
        sys.exit(f"{path}: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("background", type=Path, metavar="images_background.zip")
    parser.add_argument("runs", type=Path, metavar="all_runs.zip")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    parts = {
        args.folder / "background": read(args.background, background),
        args.folder / "one_shot": read(args.runs, one_shot),
    }
    for folder in filter(Path.exists, parts):
        sys.exit(f"{folder} exists already; remove it, or name another FOLDER")
    for folder, files in parts.items():
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        print(f"{folder}: {len(files):,} drawings of {len(list(folder.iterdir()))} characters")


if __name__ == "__main__":
    main()
