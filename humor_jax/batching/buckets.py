"""The few sizes that a run compiles."""

from collections.abc import Sequence

import numpy as np

from humor_jax.batching.packing import doubled


class Buckets:
    """At most `count` sizes, placed to waste the least on needs like those sampled.

    The largest is far enough out that few runs ever pass it. A need that does gets a larger
    size and a further compilation; it never loses a row.
    """

    def __init__(
        self, needs: Sequence[int], count: int, together: int = 1, most: int | None = None
    ) -> None:
        """`together` needs in a row share one size, which must fit the largest of them.

        Where the `most` that the run needs is known, the largest size needs less of a margin.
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
