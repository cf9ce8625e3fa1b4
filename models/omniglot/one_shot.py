"""Gives the error on Omniglot's one-shot runs, from the embeddings that extract_features stored.

In each run, a query is taken for the character of the nearest of the 20 examples, by cosine.
"""

import argparse
import sys

import h5py
import numpy as np

CHARACTERS_IN_A_RUN = 20


def mistakes(rows: np.ndarray) -> np.ndarray:
    """Whether each query is misread, as [run, character]. Each example's row is before its query's."""
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    examples, queries = (units[first::2].reshape(-1, CHARACTERS_IN_A_RUN, rows.shape[1]) for first in (0, 1))
    cosines = queries @ examples.transpose(0, 2, 1)
    return cosines.argmax(axis=2) != np.arange(CHARACTERS_IN_A_RUN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", metavar="FEATURES.h5")
    path = parser.parse_args().features
    remedy = "write it with extract_features --blobs embedding,label, from an LMDB made without --shuffle"
    try:
        with h5py.File(path) as file:
            embeddings, labels = file["embedding"][:], file["label"][:].ravel()
    except (OSError, KeyError):
        sys.exit(f"{path} is not an HDF5 file with embeddings and labels; {remedy}")
    characters = CHARACTERS_IN_A_RUN * max(1, len(labels) // (2 * CHARACTERS_IN_A_RUN))
    if not np.array_equal(labels, np.arange(characters).repeat(2)):
        sys.exit(f"{path} does not hold whole one-shot runs in their order; {remedy}")
    rows = embeddings.reshape(len(embeddings), -1)
    if not (np.isfinite(rows).all() and rows.any(axis=1).all()):
        sys.exit(f"{path} has embeddings that are zero or not finite; check --weights and the training's log")
    wrong = mistakes(rows)
    print(f"One-shot error: {wrong.mean():.2%} ({wrong.sum()} of {wrong.size} queries, in {len(wrong)} runs)")


if __name__ == "__main__":
    main()
