"""Opens the files that a net's layers name, so that no layer does."""

from functools import cache

from caffepy.data.outputs.soft_targets import TargetFile
from caffepy.data.sources.vector_list import VectorList
from caffepy.weights import read_blob, read_weights


class NetFiles:
    """Each file is opened once, however often the net changes shape."""

    def __init__(self) -> None:
        self.blob = cache(read_blob)
        self.weights = cache(read_weights)
        self.soft_targets = cache(TargetFile)
        self.vector_list = cache(VectorList)
