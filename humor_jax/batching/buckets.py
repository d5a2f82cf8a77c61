"""Choosing the array sizes that a run compiles.

A compiled program serves only one set of sizes. `Buckets` keeps the number of sizes within a run
small, and the functions below round sizes up so that different runs arrive at the same ones.
"""

from collections.abc import Sequence

import numpy as np

from humor_jax.batching.packing import doubled

# Rounding a size up may add at most about this share to the time of a step on an accelerator.
_MOST_ADDED = 0.05
# Launching kernels and updating the weights take about as long as computing this many tokens.
_FIXED_COST_IN_TOKENS = 2048
_MOST_PADDING_BYTES = 2**30


class Buckets:
    """Up to `count` sizes, chosen to waste the least padding on a sample of needed sizes.

    The largest size has a margin that few runs ever exceed. A batch that does exceed it gets a
    larger size and one more compilation, so no row is ever dropped.
    """

    def __init__(
        self, needs: Sequence[int], count: int, together: int = 1, most: int | None = None
    ) -> None:
        """Choose the sizes from `needs`, the sizes that a sample of batches need.

        `together` is the number of consecutive batches that share a size, as in one call. `most` is
        the largest size that the run will need. If it is known, the margin is smaller.
        """
        sample = np.array(needs)
        margin = sample.mean() + (4.5 if most is None else 3) * sample.std()
        self.sizes = [max(1, int(sample.max()), int(np.ceil(margin)), most or 0)]
        sample = np.max([np.roll(sample, shift) for shift in range(together)], axis=0)
        candidates = sorted(set(sample.tolist()) - set(self.sizes))

        def cost(extra: int) -> int:
            sizes = np.array(sorted([*self.sizes, extra]))
            return int(sizes[np.searchsorted(sizes, sample)].sum())

        while candidates and len(self.sizes) < count:
            best = min(candidates, key=cost)
            candidates.remove(best)
            self.sizes = sorted([*self.sizes, best])

    def fit(self, need: int) -> int:
        return next((size for size in self.sizes if size >= need), doubled(self.sizes[-1], need))


def packed_rows(needed: int, width: int) -> int:
    """Round a number of packed rows up to one of a fixed series of sizes.

    Each size in the series is estimated to make a step about 5% slower than the one before it.
    """
    rows = 1
    while rows < needed:
        rows += 1 + int(_MOST_ADDED * (rows + _FIXED_COST_IN_TOKENS / width))
    return rows


def read_tokens(needed: int, tokens: int) -> int:
    """Round up the number of tokens that the head reads, in a batch of `tokens` in all.

    Only part of the top layer runs on these tokens, so padding them by up to a quarter of the batch
    costs little.
    """
    return _multiple_of(_power_of_two(tokens // 4), needed)


def table_rows(needed: int, other_rows: int) -> int:
    """Round up the trained rows of an embedding table, which cost time only in the optimiser.

    `other_rows` is the size of all the other trained weights, counted in rows of this table. The
    optimiser takes about a third of a step, so the padding may add three times `_MOST_ADDED` to
    the trained weights.
    """
    return _multiple_of(_power_of_two(int(3 * _MOST_ADDED * (needed + other_rows))), needed)


def cached_rows(needed: int, row_bytes: int) -> int:
    """Round up the rows of a table of cached vectors. Padding costs memory, but no time."""
    return min(
        doubled(1, needed), _multiple_of(_power_of_two(_MOST_PADDING_BYTES // row_bytes), needed)
    )


def _power_of_two(most: int) -> int:
    return 1 << max(1, most).bit_length() - 1


def _multiple_of(unit: int, needed: int) -> int:
    return -(-needed // unit) * unit
