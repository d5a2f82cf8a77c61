"""Resampling rows that are not independent of each other.

Rows that share a headline, a text or a prompt tend to be right or wrong together, so they form a
cluster, and the bootstrap draws whole clusters. A pair of texts may be in up to three: those of
its chosen text, its rejected text and its prompt. Such a row is taken as many times as the product
of its clusters' draws, which is Owen's pigeonhole bootstrap. That works even when shared texts
link all the rows together, and it errs on the side of too much variance.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.rows import Rows
from humor_jax.data.seen import digest


@dataclass(frozen=True)
class Clusters:
    table: NDArray  # For each row, the numbers of the clusters that it is in, padded with -1.

    @classmethod
    def of(cls, rows: Rows) -> Self:
        keys, members = _keys(rows), defaultdict[Hashable, set[int]](set)
        for row, own in enumerate(keys):
            for key in own:
                members[key].add(row)
        # A cluster that lies inside another is drawn along with it, and is not drawn again.
        outermost = dict.fromkeys(
            frozenset(cluster)
            for cluster in members.values()
            if not any(cluster < members[other] for other in keys[min(cluster)])
        )
        numbers: list[list[int]] = [[] for _ in keys]
        for number, cluster in enumerate(outermost):
            for row in cluster:
                numbers[row].append(number)
        width = max(map(len, numbers))
        return cls(np.array([own + [-1] * (width - len(own)) for own in numbers]))

    def __len__(self) -> int:
        return int(self.table.max()) + 1

    def effective_count(self, chosen: NDArray) -> float:
        """Return Kish's effective number of clusters among the `chosen` rows.

        That is how many independent clusters of equal size would give the same variance.
        """
        table = self.table[chosen]
        sizes = np.bincount(table[table >= 0])
        return float(len(table) ** 2 / (sizes @ sizes)) if len(table) else 0.0

    def resamples(self, count: int) -> Iterator[NDArray]:
        """Yield the indices of the rows in each of `count` resamples, the same on every call."""
        random, size = np.random.RandomState(0), len(self)
        while count:
            draws = np.bincount(random.randint(size, size=size), minlength=size)
            times = np.append(draws, 1)[self.table].prod(axis=1)  # Padding (-1) indexes the 1.
            if times.any():
                count -= 1
                yield np.repeat(np.arange(len(times)), times)


def _keys(rows: Rows) -> list[list[Hashable]]:
    """For each row, the things that it may share with other rows."""
    sides = [rows.edits[i : i + rows.subtask] for i in range(0, len(rows.edits), rows.subtask)]
    if not rows.whole_texts:
        return [[edit.headline for edit in own] for own in sides]
    # If all the rows have the same prompt, it is a fixed part of the task and forms no cluster.
    prompts_vary = len({digest(edit.prompt) for edit in rows.edits}) > 1
    return [
        [
            *(("text", digest(edit.word)) for edit in own),
            *(("prompt", digest(edit.prompt)) for edit in own if edit.prompt and prompts_vary),
        ]
        for own in sides
    ]
