"""Packing token sequences end to end into rows of a fixed width.

`lay_out` decides where each sequence goes from the lengths alone, and `fill` writes the tokens.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import ROW, SEQUENCE, SPAN_START, SPAN_STOP, VIEW_BEGIN, Batch
from humor_jax.batching.views import Views

MIN_WIDTH = 64
# The slower search is tried for up to this many sequences. Beyond that, one row hardly matters.
_MOST_SEARCHED = 128


class Shape(NamedTuple):
    """The sizes that a compiled program is specialised to."""

    rows: int
    width: int
    spans: int
    span_tokens: int


class Layout(NamedTuple):
    """Where a batch's sequences go, as a row and a first column each, and the spans in them."""

    sequences: NDArray
    row: NDArray
    column: NDArray
    spans: NDArray  # [spans, 5], whose SEQUENCE column indexes `sequences`.

    @property
    def rows(self) -> int:
        return int(self.row.max(initial=-1)) + 1

    @property
    def span_tokens(self) -> int:
        return int((self.spans[:, SPAN_STOP] - self.spans[:, SPAN_START]).sum())


def doubled(size: int, needed: int) -> int:
    """Double `size` until it reaches `needed`, so that few different sizes are ever compiled."""
    while size < needed:
        size *= 2
    return size


def row_width(views: Views, least: int = MIN_WIDTH) -> int:
    return doubled(least, int(views.lengths.max()))


def pack(lengths: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """Return a row and a first column for each sequence, using close to the fewest rows."""
    rows, columns = _pack_quickly(lengths, width)
    fewest = -(-lengths.sum() // width)
    if len(lengths) <= _MOST_SEARCHED and rows.max(initial=-1) >= fewest:
        searched = _pack_by_search(lengths.tolist(), width)
        if searched[0].max() < rows.max():
            return searched
    return rows, columns


def _pack_quickly(lengths: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """Start each row with the longest sequence left, and end it with one or two that fill it.

    First-fit packing would leave gaps too small for any headline.
    """
    waiting: list[list[int]] = [[] for _ in range(width + 1)]
    for index, length in enumerate(lengths.tolist()):
        waiting[length].append(index)
    sizes = [size for size, indices in enumerate(waiting) if indices]
    rows, columns = [0] * len(lengths), [0] * len(lengths)
    row = 0
    while sizes:
        room, size = width, sizes[-1]
        while size:
            index = waiting[size].pop()
            rows[index], columns[index] = row, width - room
            if not waiting[size]:
                sizes.remove(size)
            room -= size
            size = _next_size(room, sizes, waiting)
        row += 1
    return np.array(rows, np.int32), np.array(columns, np.int32)


def _next_size(room: int, sizes: list[int], waiting: list[list[int]]) -> int:
    if waiting[room]:
        return room
    fitting = sizes[: bisect_right(sizes, room)][::-1]
    for size in fitting:
        if len(waiting[room - size]) > (room - size == size):
            return size
    for size in fitting:
        if room - size >= 2 * sizes[0]:
            return size
    return fitting[0] if fitting else 0


def _pack_by_search(lengths: list[int], width: int) -> tuple[NDArray, NDArray]:
    """Start each row with the longest sequence left, and fill the rest by a subset-sum search."""
    rows, columns = np.zeros((2, len(lengths)), np.int32)
    waiting, row = sorted(range(len(lengths)), key=lambda index: -lengths[index]), 0
    while waiting:
        room = width - lengths[waiting[0]]
        # Bit n of sums[i] says whether some of the sequences at waiting[1 : i + 1] add up to n.
        sums = [1]
        for index in waiting[1:]:
            sums.append((sums[-1] | sums[-1] << lengths[index]) & ((2 << room) - 1))
            if sums[-1] >> room:
                break
        left = sums[-1].bit_length() - 1
        for place in range(len(sums) - 1, 0, -1):
            if not sums[place - 1] >> left & 1:
                index = waiting.pop(place)
                left -= lengths[index]
                rows[index], columns[index] = row, width - room + left
        rows[waiting.pop(0)] = row
        row += 1
    return rows, columns


def lay_out(
    views: Views, spans: NDArray, width: int | None, groups: NDArray | None = None
) -> Layout:
    """Decide where the sequences that contain `spans` go. With no `width`, each gets its own row.

    A sequence that contains several of the spans is placed only once. Spans in different `groups`
    get separate copies of it, however, and so separate dropout masks.
    """
    table = views.spans[spans]
    count = len(views.lengths)
    identity = table[:, SEQUENCE] + (0 if groups is None else groups.astype(np.int64) * count)
    distinct, table[:, SEQUENCE] = np.unique(identity, return_inverse=True)
    sequences = distinct % count
    if width is None:
        return Layout(sequences, np.arange(len(sequences)), np.zeros_like(sequences), table)
    return Layout(sequences, *pack(views.lengths[sequences], width), table)


def fill(views: Views, layout: Layout, shape: Shape, vectors: NDArray | None = None) -> Batch:
    """Write a layout's tokens into arrays of the given shape."""
    lengths = views.lengths[layout.sequences]
    origin = layout.row * shape.width + layout.column
    segment, position = _ranges(lengths)
    source = views.offsets[layout.sequences][segment] + position
    grid = np.zeros((4, shape.rows * shape.width), np.int32)
    grid[-1] = shape.spans  # Padding tokens get a segment of their own.
    grid[:, origin[segment] + position] = (
        views.tokens[source],
        position,
        views.types[source],
        segment,
    )
    tokens, positions, types, segments = grid.reshape(4, shape.rows, shape.width)

    sequence, start, stop = layout.spans[:, [SEQUENCE, SPAN_START, SPAN_STOP]].T
    spans = np.zeros((shape.spans, 5), np.int32)
    spans[: len(sequence), ROW] = layout.row[sequence]
    bounds = layout.spans[:, VIEW_BEGIN:]
    spans[: len(sequence), VIEW_BEGIN:] = bounds + layout.column[sequence, None]

    owner, within = _ranges(stop - start)
    span_tokens, span_ids = (
        np.zeros(shape.span_tokens, np.int32),
        np.full(shape.span_tokens, shape.spans, np.int32),
    )
    span_tokens[: len(owner)] = (origin[sequence] + start)[owner] + within
    span_ids[: len(owner)] = owner
    looked_up = None if vectors is None else np.asarray(vectors[tokens])
    return Batch(tokens, positions, types, segments, spans, span_tokens, span_ids, looked_up)


def _ranges(lengths: NDArray) -> tuple[NDArray, NDArray]:
    """For ranges laid end to end, return the range of each element and its place in that range."""
    which = np.repeat(np.arange(len(lengths)), lengths)
    return which, np.arange(len(which)) - (np.cumsum(lengths) - lengths)[which]
