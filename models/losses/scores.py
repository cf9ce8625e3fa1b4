"""The one-shot error over every 20-way run that a set of alphabets allows."""

import numpy as np
from omniglot.one_shot import CHARACTERS_IN_A_RUN
from scipy.special import comb

DRAWERS = 20


def alphabet_error(embeddings: np.ndarray) -> float:
    """`embeddings` are [character, drawer, value]. As in the authors' runs, one person drew all the examples
    and another all the queries. The mean is over all such pairs, and all choices of 20 characters."""
    characters, drawers, _ = embeddings.shape
    units = (embeddings / np.linalg.norm(embeddings, axis=2, keepdims=True)).transpose(1, 0, 2)
    cosines = units[:, None] @ units.transpose(0, 2, 1)  # [query's drawer, example's drawer, query, example]
    cosines = cosines[~np.eye(drawers, dtype=bool)]
    own = cosines.diagonal(axis1=1, axis2=2)
    farther = (cosines < own[..., None]).sum(axis=2)
    # A query is read rightly if all the other examples of its run are among the farther ones.
    others = min(CHARACTERS_IN_A_RUN, characters) - 1
    return float(1 - comb(farther, others).mean() / comb(characters - 1, others))


def error_of_all_runs(embeddings: np.ndarray, alphabets: np.ndarray) -> float:
    """Each alphabet counts the same. Its rows go by character, and then by drawer."""
    shape = (-1, DRAWERS, embeddings.shape[1])
    errors = [alphabet_error(embeddings[alphabets == each].reshape(shape)) for each in np.unique(alphabets)]
    return float(np.mean(errors))
