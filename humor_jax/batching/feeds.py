"""Training steps' inputs, split over devices and microbatches."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import SEQUENCE, Labels, TrainBatch
from humor_jax.batching.buckets import Buckets
from humor_jax.batching.order import EditIndices, Order
from humor_jax.batching.packing import MIN_WIDTH, Layout, Shape, fill, lay_out, row_width
from humor_jax.batching.views import Views

_TYPICAL_BATCHES, _HEAVIEST_BATCHES, _STEPS_WEIGHED = 100, 20, 20_000


class Shards(NamedTuple):
    """A batch is split over `devices`, and then into `microbatches` on each."""

    devices: int = 1
    own: Sequence[int] = (0,)  # The devices that this process feeds.
    microbatches: int = 1

    @property
    def total(self) -> int:
        return self.devices * self.microbatches


@dataclass(frozen=True)
class LabelledViews:
    """The training rows as the step reads them, with one entry for each edit."""

    views: Views
    labels: Labels
    features: NDArray | None = None

    def batch(self, inputs: Any, rows: EditIndices, weights: NDArray) -> TrainBatch:
        labels = Labels(*(None if array is None else array[rows] for array in self.labels))
        features = None if self.features is None else self.features[rows]
        return TrainBatch(inputs, labels, weights, features)


class Feed(ABC):
    """Gives a call's arrays, with the leading axes [own devices, steps_per_call, microbatches].

    A call of fewer steps is padded to `steps_per_call`, so that it needs no program of its own.
    """

    def __init__(
        self, examples: LabelledViews, order: Order, shards: Shards, steps_per_call: int
    ) -> None:
        self.examples, self.order, self.shards = examples, order, shards
        self.steps_per_call = steps_per_call
        self.shard_rows = -(-order.batch_size // shards.total)

    @abstractmethod
    def __call__(self, steps: range) -> TrainBatch: ...

    def shape(self, steps: range) -> Hashable:
        """A value that is equal for any two calls whose arrays have the same shapes."""
        return None


class CachedFeed(Feed):
    """Indices into cached vectors, which stay on the device."""

    def __call__(self, steps: range) -> TrainBatch:
        size = self.steps_per_call, self.shards.total * self.shard_rows
        rows = np.zeros((*size, self.order.rows.shape[1]), np.int32)
        weights = np.zeros(size, np.float32)
        for i, batch in enumerate(map(self.order.batch, steps)):
            rows[i, : len(batch)], weights[i, : len(batch)] = batch, 1 / len(batch)
        rows = self._own(rows)
        return self.examples.batch(self.examples.views.examples[rows], rows, self._own(weights))

    def _own(self, by_step: NDArray) -> NDArray:
        devices, own, microbatches = self.shards
        by_device = by_step.reshape(len(by_step), devices, microbatches, -1, *by_step.shape[2:])
        return by_device.swapaxes(0, 1)[list(own)]


class Shard(NamedTuple):
    rows: EditIndices
    layout: Layout


class TokenFeed(Feed):
    """Token batches: packed into one of `shapes` sizes or, if that is None, one sequence a row.

    Every process plans the whole batch from lengths alone, and so picks the same shape, but
    writes tokens only for its own devices.
    """

    def __init__(
        self,
        examples: LabelledViews,
        order: Order,
        shards: Shards,
        shapes: int | None,
        steps_per_call: int = 1,
        share_sequences: bool = False,
        vectors: NDArray | None = None,
        row_length: int = MIN_WIDTH,
        steps: int | None = None,
    ) -> None:
        """Given the run's `steps`, a single shape is fitted closely to the run's own batches."""
        super().__init__(examples, order, shards, steps_per_call)
        views = self.views = examples.views
        self._share_sequences, self._vectors = share_sequences, vectors
        self._width = row_width(views, row_length) if shapes else None
        self._tokens = views.lengths[views.spans[views.examples, SEQUENCE]].sum(axis=1)
        typical = [self._split(rows) for rows in order.typical(_TYPICAL_BATCHES)]
        rows = [max(shard.layout.rows for shard in plan) for plan in typical]
        read = [max(self._tokens_read(shard.layout) for shard in plan) for plan in typical]
        most = self._most_rows(steps) if steps and shapes == 1 else None
        self._rows, self._read = Buckets(rows, shapes or 1, steps_per_call, most), Buckets(read, 1)

    def __call__(self, steps: range) -> TrainBatch:
        plans = [self.plan(step) for step in steps]
        shape, micro, batches = self._fit(plans), self.shards.microbatches, []
        for device in self.shards.own:
            for step, plan in zip(steps, plans, strict=True):
                own, weight = range(device * micro, (device + 1) * micro), self._weight(plan)
                batches += [self._batch(plan[i], shape, weight, (step, i)) for i in own]
            batches += batches[-micro:] * (self.steps_per_call - len(steps))
        return stack(batches, (len(self.shards.own), self.steps_per_call, micro))

    def shape(self, steps: range) -> Shape:
        return self._fit([self.plan(step) for step in steps])

    def plan(self, step: int) -> list[Shard]:
        return self._split(self.order.batch(step))

    def real_share(self, calls: Sequence[range]) -> float:
        """The share of the tokens that these calls compute which are not padding."""
        real = computed = 0
        for call in calls:
            plans = [self.plan(step) for step in call]
            shape = self._fit(plans)
            computed += shape.rows * shape.width * self.shards.total * self.steps_per_call
            real += sum(self.views.lengths[s.layout.sequences].sum() for p in plans for s in p)
        return float(real / computed)

    def _most_rows(self, steps: int) -> int:
        """The most rows that a shard fills. Only the heaviest batches are packed to find out."""
        batches = map(self.order.batch, range(min(steps, _STEPS_WEIGHED)))
        heaviest = nlargest(_HEAVIEST_BATCHES, batches, key=lambda rows: self._tokens[rows].sum())
        return max(shard.layout.rows for rows in heaviest for shard in self._split(rows))

    def _split(self, rows: EditIndices) -> list[Shard]:
        parts, count = [rows], self.shards.total
        if count > 1:
            # Longest first, dealt back and forth, gives every shard about as many tokens.
            rows = rows[np.argsort(-self._tokens[rows].sum(axis=1), kind="stable")]
            lap, seat = np.divmod(np.arange(len(rows)), count)
            seat = np.where(lap % 2, count - 1 - seat, seat)
            parts = [rows[seat == shard] for shard in range(count)]
        plan = []
        for part in parts:
            spans = self.views.examples[part.ravel()]
            groups = None if self._share_sequences else np.repeat(part.ravel(), spans.shape[1])
            plan.append(Shard(part, lay_out(self.views, spans.ravel(), self._width, groups)))
        return plan

    def _fit(self, plans: Sequence[list[Shard]]) -> Shape:
        layouts = [shard.layout for plan in plans for shard in plan]
        longest = max(int(self.views.lengths[part.sequences].max(initial=1)) for part in layouts)
        return Shape(
            rows=self._rows.fit(max(layout.rows for layout in layouts)),
            width=self._width or -(-longest // 8) * 8,
            spans=self.shard_rows * self.order.rows.shape[1] * self.views.examples.shape[1],
            span_tokens=self._read.fit(max(map(self._tokens_read, layouts))),
        )

    def _tokens_read(self, layout: Layout) -> int:
        return layout.span_tokens

    def _weight(self, plan: list[Shard]) -> float:
        return 1 / sum(len(shard.rows) for shard in plan)

    def _batch(
        self, shard: Shard, shape: Shape, weight: float, place: tuple[int, int]
    ) -> TrainBatch:
        rows = np.zeros((self.shard_rows, shard.rows.shape[1]), np.int32)
        weights = np.zeros(self.shard_rows, np.float32)
        rows[: len(shard.rows)], weights[: len(shard.rows)] = shard.rows, weight
        inputs = fill(self.views, shard.layout, shape, self._vectors)
        return self.examples.batch(inputs, rows, weights)


def stack(parts: Sequence[Any], leading: tuple[int, ...]) -> Any:
    """Named tuples of arrays, stacked field by field."""
    first = parts[0]
    if isinstance(first, tuple):
        return type(first)(*(stack(field, leading) for field in zip(*parts, strict=True)))
    if first is None:
        return None
    return (np.stack(parts) if len(parts) > 1 else first).reshape(*leading, *first.shape)
