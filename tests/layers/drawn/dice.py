"""Seeded choices for the drawn cases."""

import numpy as np


class Dice:
    def __init__(self, seed):
        self.random = np.random.RandomState(seed)  # a frozen stream, as results are recorded

    def int(self, low, high):
        return int(self.random.randint(low, high + 1))

    def real(self, low, high):
        return round(float(self.random.uniform(low, high)), 2)

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick("true", "false")

    def maybe(self, text):
        return self.pick("", f" {text} ")

    def shape(self, fewest=1, most=5):
        """Small, but now and then with an axis long enough for vector code."""
        sizes = [self.int(1, 3) for _ in range(self.int(fewest, most))]
        if sizes:
            sizes[min(self.pick(1, 1, 9), len(sizes) - 1)] = self.pick(1, 2, 4, 5, 9, 17)
        return tuple(sizes)

    def axis(self, shape):
        """An axis, and one of its two spellings."""
        axis = self.int(0, len(shape) - 1)
        return axis, self.pick(axis, axis - len(shape))

    def labels(self, shape, classes):
        return self.random.randint(0, classes, shape).astype(np.float64)

    def uniform(self, shape, low, high):
        return self.random.uniform(low, high, shape).astype(np.float32)
