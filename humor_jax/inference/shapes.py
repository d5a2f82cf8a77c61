"""Dividing token sequences among calls of an encoder.

A call holds rows of one width, and several sequences are packed into each. Every new shape has to
be compiled, so a job picks its call size from a short list.
"""

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.packing import MIN_WIDTH, Layout, Shape, doubled, lay_out, row_width
from humor_jax.batching.views import Views
from humor_jax.runtime.devices import Devices

# The tokens in one device's largest call, which are enough to keep its matrix units busy.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 16384
_FRACTIONS = 16, 4, 1  # A call has the largest size divided by one of these.
# The fixed cost of starting a call and reading the weights, as a fraction of the largest call.
_CPU_OVERHEAD, _ACCELERATOR_OVERHEAD = 1 / 32, 1 / 8
# On a CPU every padding token takes time, so an edit or two get one row of one of these widths.
_ONE_ROW_WIDTHS = 32, 48, 64
# A call has a fixed number of slots for spans and for span tokens: at least this many for each row.
# Spare slots cost time, since the top layer runs on all of them. A call of `_LARGE_ROWS` rows or
# more gets fewer for each row, because the number that it needs varies less.
_SLOTS_IN_A_SMALL_ROW, _SLOTS_IN_A_LARGE_ROW, _LARGE_ROWS = 16, 8, 32

CallSize = tuple[int, int]  # The number of rows in a call, and their width in tokens.
Share = tuple[NDArray, Layout]  # The items in one device's call, and where their tokens go.


def usual_call_sizes(devices: Devices) -> list[CallSize]:
    """The sizes that `share_out` chooses from when no sequence is longer than `MIN_WIDTH`."""
    narrow = [(1, width) for width in _ONE_ROW_WIDTHS if devices.is_cpu]
    return narrow + [(rows, MIN_WIDTH) for rows in _row_counts(MIN_WIDTH, devices)]


def share_out(
    views: Views, items: NDArray, devices: Devices, call_size: CallSize | None = None
) -> tuple[Shape, list[Share]]:
    """Divide items among calls. Return their common shape, and a `Share` per call and device.

    Each row of `items` lists spans that must be in the same call, such as the views of one edit.
    """
    sequences = views.spans[items, 0]
    most_sequences = 1 if (sequences == sequences[:, :1]).all() else items.shape[1]
    rows, width = call_size or _cheapest_size(views, sequences, most_sequences, devices)
    split = _deal_rows if most_sequences == 1 else _fill_in_turn
    shares = split(views, items, rows, width)
    shares += [(items[:0, 0], lay_out(views, items[:0, 0], width))] * (-len(shares) % len(devices))
    spans, tokens = np.max([(len(own.spans), own.span_tokens) for _, own in shares], 0).tolist()
    in_a_row = _SLOTS_IN_A_SMALL_ROW if rows < _LARGE_ROWS else _SLOTS_IN_A_LARGE_ROW
    if views.whole_texts:  # Whole texts have few spans, which hold nearly all the tokens.
        slots = doubled(in_a_row * rows, spans), doubled(rows * width, tokens)
        return Shape(rows, width, *slots), shares
    return Shape(rows, width, *[doubled(in_a_row * rows, max(spans, tokens))] * 2), shares


def _row_counts(width: int, devices: Devices) -> list[int]:
    most = (_CPU_TOKENS if devices.is_cpu else _ACCELERATOR_TOKENS) // width
    return [max(1, most // fraction) for fraction in _FRACTIONS]


def _cheapest_size(
    views: Views, sequences: NDArray, fewest_rows: int, devices: Devices
) -> CallSize:
    """Choose the call size that wastes least on padding and on the fixed cost of each call."""
    tokens, width = int(views.lengths[np.unique(sequences)].sum()), row_width(views)
    if devices.is_cpu and tokens <= _ONE_ROW_WIDTHS[-1]:
        return 1, min(narrow for narrow in _ONE_ROW_WIDTHS if narrow >= tokens)
    counts = [max(rows, fewest_rows) for rows in _row_counts(width, devices)]
    overhead = counts[-1] * (_CPU_OVERHEAD if devices.is_cpu else _ACCELERATOR_OVERHEAD)

    def cost(rows: int) -> float:
        calls = -(-tokens // (rows * width * len(devices)))
        return calls * (rows + overhead)

    return min(counts, key=cost), width


def _deal_rows(views: Views, items: NDArray, rows: int, width: int) -> list[Share]:
    """Divide items that have one sequence each.

    All the sequences are packed at once, and the rows are then dealt to the calls in rotation.
    That gives each call about the same number of spans.
    """
    whole = lay_out(views, items.ravel(), width)
    count, shares = -(-whole.rows // rows), []
    for turn in range(count):
        mine = whole.row % count == turn
        chosen = mine[whole.spans[:, 0]]
        spans = whole.spans[chosen]
        spans[:, 0] = (np.cumsum(mine) - 1)[spans[:, 0]]
        layout = Layout(whole.sequences[mine], whole.row[mine] // count, whole.column[mine], spans)
        shares.append((np.flatnonzero(chosen[:: items.shape[1]]), layout))
    return shares


def _fill_in_turn(views: Views, items: NDArray, rows: int, width: int) -> list[Share]:
    """Divide items that have several sequences, by giving each call in turn as many as fit.

    Items that share a sequence are sorted next to each other, so that it is usually encoded once.
    """
    waiting, shares = np.argsort(views.spans[items[:, -1], 0], kind="stable"), []
    while len(waiting):
        sequences = views.spans[items[waiting[: rows * width]], 0]
        distinct, first = np.unique(sequences, return_index=True)
        new_tokens = np.bincount(first // items.shape[1], views.lengths[distinct], len(sequences))
        count = int(np.searchsorted(new_tokens.cumsum(), rows * width, "right"))
        while (layout := lay_out(views, items[waiting[:count]].ravel(), width)).rows > rows:
            count = min(count - 1, -(-count * rows // layout.rows))
        assert count, "The call is too small for one item."
        shares.append((waiting[:count], layout))
        waiting = waiting[count:]
    return shares
