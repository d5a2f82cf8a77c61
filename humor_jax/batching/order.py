"""Choosing the rows of each training step.

A step's rows follow from the seed and the step's number alone, so resuming is exact.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Int
from numpy.typing import NDArray

# Each row holds the index of one edit, or the indices of the two edits of a pair.
EditIndices = Int[NDArray, "rows edits"]


class Order:
    """The training rows, shuffled anew for each epoch. An epoch's last batch may be smaller."""

    def __init__(self, rows: EditIndices, batch_size: int, seed: int) -> None:
        self.rows, self.seed = rows, seed
        self.batch_size = min(batch_size, len(rows))
        self.steps_per_epoch = -(-len(rows) // self.batch_size)

    def rows_before(self, step: int) -> int:
        """Count the rows that the steps before `step` train on."""
        epoch, within = divmod(step, self.steps_per_epoch)
        return epoch * len(self.rows) + within * self.batch_size

    def batch(self, step: int) -> EditIndices:
        epoch, within = divmod(step, self.steps_per_epoch)
        shuffled = _permutation(self.seed, epoch, len(self.rows))
        return self.rows[shuffled[within * self.batch_size :][: self.batch_size]]

    def typical(self, count: int) -> list[EditIndices]:
        """Draw a sample of batches to choose shapes by. It is the same for every seed."""
        random, size = np.random.default_rng(0), len(self.rows)
        return [self.rows[random.choice(size, self.batch_size, False)] for _ in range(count)]


def headline_pairs(headlines: NDArray) -> EditIndices:
    """Pair each edit with the next edit of its headline, and the last one with the first.

    The only edit of a headline is paired with itself.
    """
    order = np.argsort(headlines, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(headlines[order])) + 1)
    return np.concatenate([np.stack([group, np.roll(group, -1)], axis=1) for group in groups])


@lru_cache(maxsize=4)
def _permutation(seed: int, epoch: int, size: int) -> NDArray:
    # RandomState is used because its stream is the same in every version of NumPy.
    return np.random.RandomState([seed, epoch]).permutation(size)
