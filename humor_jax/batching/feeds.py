"""A training step's inputs, split over devices and microbatches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Graded
from humor_jax.batching.buckets import Buckets
from humor_jax.batching.order import Order
from humor_jax.batching.packing import Layout, Shape, fill, lay_out, row_width
from humor_jax.batching.views import Views

_TYPICAL_BATCHES = 100


class Shares(NamedTuple):
    """A batch is split over `devices`, and then into `microbatches` on each."""

    devices: int = 1
    own: Sequence[int] = (0,)  # The devices that this process feeds.
    microbatches: int = 1

    @property
    def total(self) -> int:
        return self.devices * self.microbatches


@dataclass(frozen=True)
class Examples:
    """One entry for each edit."""

    views: Views
    grades: NDArray
    sources: NDArray


class Feed:
    """Gives arrays with the leading axes [own devices, steps_per_call, microbatches].

    A call takes steps from one block of `steps_per_call`, and blocks are counted from step 0.
    """

    def __init__(
        self, examples: Examples, order: Order, shares: Shares, steps_per_call: int
    ) -> None:
        self.examples, self.order, self.shares = examples, order, shares
        self.steps_per_call = steps_per_call
        self.slots = -(-order.batch_size * order.edits_per_row // shares.total)

    def left_in_block(self, step: int) -> int:
        return self.steps_per_call - step % self.steps_per_call

    def __call__(self, step: int, count: int = 1) -> Graded:
        raise NotImplementedError


class CachedFeed(Feed):
    """Indices into features that stay on the device."""

    def __call__(self, step: int, count: int = 1) -> Graded:
        shares, examples = self.shares, self.examples
        edits = np.zeros((self.steps_per_call, shares.total * self.slots), np.int32)
        weights = np.zeros(edits.shape, np.float32)
        for i in range(count):
            chosen = self.order.edits(step + i)
            edits[i, : len(chosen)] = chosen
            weights[i, : len(chosen)] = self.order.edits_per_row / len(chosen)
        own = self._own(edits)
        readings, grades = examples.views.examples[own], examples.grades[own]
        return Graded(readings, grades, self._own(weights), examples.sources[own])

    def _own(self, by_step: NDArray) -> NDArray:
        shares = self.shares
        by_device = by_step.reshape(len(by_step), shares.devices, shares.microbatches, -1)
        return by_device.swapaxes(0, 1)[list(shares.own)]


class TokenFeed(Feed):
    """Token batches: packed into one of `shapes` sizes or, if that is None, one sequence a row.

    Every process plans the whole batch from lengths alone, and so picks the same shape, but
    writes tokens only for its own devices.
    """

    def __init__(
        self,
        examples: Examples,
        order: Order,
        shares: Shares,
        shapes: int | None,
        steps_per_call: int = 1,
        share_sequences: bool = False,
        vectors: NDArray | None = None,
    ) -> None:
        super().__init__(examples, order, shares, steps_per_call)
        views = self.views = examples.views
        self._share_sequences, self._vectors = share_sequences, vectors
        self._width = row_width(views) if shapes else None
        self._tokens = views.lengths[views.readings[views.examples, 0]].sum(axis=1)
        typical = [self._plan(edits)[1] for edits in order.typical(_TYPICAL_BATCHES)]
        rows = [max(layout.rows for layout in plan) for plan in typical]
        self._rows = Buckets(rows, shapes or 1, steps_per_call)
        self._picks = Buckets([max(map(self._count_picks, plan)) for plan in typical], 1)

    def __call__(self, step: int, count: int = 1) -> Graded:
        shape, plans = self._block(step)
        micro, graded = self.shares.microbatches, []
        for device in self.shares.own:
            for taken in range(step, step + count):
                parts, layouts = plans[taken % self.steps_per_call]
                weight = self._weight(parts, layouts)
                graded += [
                    self._graded(parts[i], layouts[i], shape, weight, (taken, i))
                    for i in range(device * micro, (device + 1) * micro)
                ]
            graded += graded[-micro:] * (self.steps_per_call - count)  # Filler, never stepped on.
        return _stack(graded, (len(self.shares.own), self.steps_per_call, micro))

    def plan(self, step: int) -> tuple[Shape, list[Layout]]:
        """The shape that a step takes, and the layout of each of its shares."""
        shape, plans = self._block(step)
        return shape, plans[step % self.steps_per_call][1]

    def _block(self, step: int) -> tuple[Shape, list[tuple[list[NDArray], list[Layout]]]]:
        """A step has the shape of its whole block, so that resuming within one changes nothing."""
        first = step - step % self.steps_per_call
        plans = [self._plan(self.order.edits(first + i)) for i in range(self.steps_per_call)]
        return self._shape([layout for _, layouts in plans for layout in layouts]), plans

    def _plan(self, edits: NDArray) -> tuple[list[NDArray], list[Layout]]:
        parts, count = [edits], self.shares.total
        if count > 1:
            # Longest first, dealt back and forth, gives every share about as many tokens.
            edits = edits[np.argsort(-self._tokens[edits], kind="stable")]
            lap, seat = np.divmod(np.arange(len(edits)), count)
            seat = np.where(lap % 2, count - 1 - seat, seat)
            parts = [edits[seat == share] for share in range(count)]
        layouts = []
        for part in parts:
            readings = self.views.examples[part]
            groups = None if self._share_sequences else np.repeat(part, readings.shape[1])
            layouts.append(lay_out(self.views, readings.ravel(), self._width, groups))
        return parts, layouts

    def _shape(self, layouts: Sequence[Layout]) -> Shape:
        longest = max(int(self.views.lengths[part.sequences].max(initial=1)) for part in layouts)
        return Shape(
            rows=self._rows.fit(max(layout.rows for layout in layouts)),
            width=self._width or -(-longest // 8) * 8,
            readings=self.slots * self.views.examples.shape[1],
            picks=self._picks.fit(max(map(self._count_picks, layouts))),
        )

    def _count_picks(self, layout: Layout) -> int:
        return layout.picks

    def _weight(self, parts: Sequence[NDArray], layouts: Sequence[Layout]) -> float:
        """The loss is a mean over rows, and a pair's two errors are added."""
        return self.order.edits_per_row / sum(map(len, parts))

    def _graded(
        self, edits: NDArray, layout: Layout, shape: Shape, weight: float, place: tuple[int, int]
    ) -> Graded:
        slots, weights = np.zeros(self.slots, np.int32), np.zeros(self.slots, np.float32)
        slots[: len(edits)], weights[: len(edits)] = edits, weight
        batch = fill(self.views, layout, shape, self._vectors)
        return Graded(batch, self.examples.grades[slots], weights, self.examples.sources[slots])


def _stack(parts: Sequence[Any], leading: tuple[int, ...]) -> Any:
    first = parts[0]
    if isinstance(first, tuple):
        return type(first)(*(_stack(field, leading) for field in zip(*parts, strict=True)))
    if first is None:
        return None
    return (np.stack(parts) if len(parts) > 1 else first).reshape(*leading, *first.shape)
