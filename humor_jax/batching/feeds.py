"""Building the inputs of training steps, split over devices and microbatches."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import SEQUENCE, Labels, TrainBatch
from humor_jax.batching.buckets import Buckets, packed_rows, read_tokens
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
    # If the loss treats each edit by itself, a pair is given to it as two rows of one edit. A run
    # on pairs can then share its compiled step with a run on twice as many single edits.
    splits_pairs: bool = False

    def batch(self, inputs: Any, rows: EditIndices, weights: NDArray) -> TrainBatch:
        """Join `inputs` with the labels and the features of `rows`.

        If `inputs` is None, the inputs are the indices of the rows' cached vectors.
        """
        if self.splits_pairs:
            weights = np.repeat(weights, rows.shape[-1], axis=-1)
            rows = rows.reshape(*rows.shape[:-2], -1, 1)
        inputs = self.views.examples[rows] if inputs is None else inputs
        labels = Labels(*(None if array is None else array[rows] for array in self.labels))
        features = None if self.features is None else self.features[rows]
        return TrainBatch(inputs, labels, weights, features)


class Feed(ABC):
    """Builds the arrays of a call, whose leading axes are [own devices, steps, microbatches].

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
        """Return a value that is equal for any two calls whose arrays have the same shapes."""
        return None


class CachedFeed(Feed):
    """Feeds indices into a frozen encoder's cached vectors, which stay on the device."""

    def __call__(self, steps: range) -> TrainBatch:
        size = self.steps_per_call, self.shards.total * self.shard_rows
        rows = np.zeros((*size, self.order.rows.shape[1]), np.int32)
        weights = np.zeros(size, np.float32)
        for i, batch in enumerate(map(self.order.batch, steps)):
            rows[i, : len(batch)], weights[i, : len(batch)] = batch, 1 / len(batch)
        return self.examples.batch(None, self._own(rows), self._own(weights))

    def _own(self, by_step: NDArray) -> NDArray:
        devices, own, microbatches = self.shards
        by_device = by_step.reshape(len(by_step), devices, microbatches, -1, *by_step.shape[2:])
        return by_device.swapaxes(0, 1)[list(own)]


class BatchPart(NamedTuple):
    """The rows of a batch that go to one microbatch on one device, and how they are packed."""

    rows: EditIndices
    layout: Layout


class TokenFeed(Feed):
    """Feeds token ids, packed into batches of up to `shapes` different sizes.

    If `shapes` is None, nothing is packed and each sequence is padded in a row of its own. Every
    process plans the whole batch from lengths alone, and so picks the same shape, but writes tokens
    only for its own devices.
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
        rounds_sizes: bool = False,
    ) -> None:
        """Choose the shapes from a sample of batches.

        If `shapes` is 1 and the run's number of `steps` is given, the shape is sized for the run's
        largest batch. With `rounds_sizes`, the shapes are rounded up so that similar runs have the
        same ones. With `share_sequences`, edits that have a sequence in common share one copy of
        it, which is right only without dropout.
        """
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
        if rounds_sizes and self._width:
            self._rows.sizes = sorted({packed_rows(n, self._width) for n in self._rows.sizes})
            self._read.sizes = [read_tokens(self._read.sizes[0], self._rows.sizes[0] * self._width)]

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

    def plan(self, step: int) -> list[BatchPart]:
        return self._split(self.order.batch(step))

    def real_share(self, calls: Sequence[range]) -> float:
        """Return the share of the tokens in these calls that are not padding."""
        real = computed = 0
        for call in calls:
            plans = [self.plan(step) for step in call]
            shape = self._fit(plans)
            computed += shape.rows * shape.width * self.shards.total * self.steps_per_call
            real += sum(self.views.lengths[s.layout.sequences].sum() for p in plans for s in p)
        return float(real / computed)

    def _most_rows(self, steps: int) -> int:
        """Estimate the most rows that a microbatch fills, from the batches with the most tokens."""
        batches = map(self.order.batch, range(min(steps, _STEPS_WEIGHED)))
        heaviest = nlargest(_HEAVIEST_BATCHES, batches, key=lambda rows: self._tokens[rows].sum())
        return max(shard.layout.rows for rows in heaviest for shard in self._split(rows))

    def _split(self, rows: EditIndices) -> list[BatchPart]:
        parts, count = [rows], self.shards.total
        if count > 1:
            # Dealing the rows back and forth, longest first, evens out the tokens in each part.
            rows = rows[np.argsort(-self._tokens[rows].sum(axis=1), kind="stable")]
            lap, seat = np.divmod(np.arange(len(rows)), count)
            seat = np.where(lap % 2, count - 1 - seat, seat)
            parts = [rows[seat == shard] for shard in range(count)]
        plan = []
        for part in parts:
            spans = self.views.examples[part.ravel()]
            groups = None if self._share_sequences else np.repeat(part.ravel(), spans.shape[1])
            plan.append(BatchPart(part, lay_out(self.views, spans.ravel(), self._width, groups)))
        return plan

    def _fit(self, plans: Sequence[list[BatchPart]]) -> Shape:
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

    def _weight(self, plan: list[BatchPart]) -> float:
        return 1 / sum(len(shard.rows) for shard in plan)

    def _batch(
        self, shard: BatchPart, shape: Shape, weight: float, place: tuple[int, int]
    ) -> TrainBatch:
        rows = np.zeros((self.shard_rows, shard.rows.shape[1]), np.int32)
        weights = np.zeros(self.shard_rows, np.float32)
        rows[: len(shard.rows)], weights[: len(shard.rows)] = shard.rows, weight
        inputs = fill(self.views, shard.layout, shape, self._vectors)
        return self.examples.batch(inputs, rows, weights)


def stack(parts: Sequence[Any], leading: tuple[int, ...]) -> Any:
    """Stack named tuples of arrays field by field, and reshape the new axis to `leading`."""
    first = parts[0]
    if isinstance(first, tuple):
        return type(first)(*(stack(field, leading) for field in zip(*parts, strict=True)))
    if first is None:
        return None
    return (np.stack(parts) if len(parts) > 1 else first).reshape(*leading, *first.shape)
