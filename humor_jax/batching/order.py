"""Which rows make up each training step. Any step can be asked for, so resuming is exact."""

import numpy as np
from numpy.typing import NDArray


class Order:
    def __init__(self, rows: int, edits_per_row: int, batch_size: int, seed: int) -> None:
        self.rows, self.edits_per_row, self.seed = rows, edits_per_row, seed
        self.batch_size = min(batch_size, rows)
        self.steps_per_epoch = -(-rows // self.batch_size)
        self._shuffled = (-1, np.arange(0))

    def rows_before(self, step: int) -> int:
        epoch, within = divmod(step, self.steps_per_epoch)
        return epoch * self.rows + within * self.batch_size

    def edits(self, step: int) -> NDArray:
        epoch, within = divmod(step, self.steps_per_epoch)
        if self._shuffled[0] != epoch:
            # RandomState, because its stream is the same in every version of NumPy.
            self._shuffled = epoch, np.random.RandomState([self.seed, epoch]).permutation(self.rows)
        return self._edits_of(self._shuffled[1][within * self.batch_size :][: self.batch_size])

    def typical(self, count: int) -> list[NDArray]:
        """Batches like the run's, but the same for every seed."""
        random = np.random.default_rng(0)
        draws = (random.choice(self.rows, self.batch_size, replace=False) for _ in range(count))
        return [self._edits_of(rows) for rows in draws]

    def _edits_of(self, rows: NDArray) -> NDArray:
        return (rows[:, None] * self.edits_per_row + np.arange(self.edits_per_row)).ravel()
