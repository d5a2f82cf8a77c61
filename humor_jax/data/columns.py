"""Which of a table's columns hold what."""

from collections.abc import Callable
from typing import NamedTuple

from humor_jax.data.differences import find_edit, read_edit
from humor_jax.data.headlines import Edit
from humor_jax.data.tables import Table

_PAIRED = ("original1", "edit1", "edited1", "original2", "edit2", "edited2")
COLUMNS = ("id", "original", "edit", "edited", *_PAIRED)  # A header is known by these.


class Side(NamedTuple):
    """The columns of one edit. A row of subtask 2 has two sides."""

    suffix: str
    texts: tuple[str, ...]
    parse: Callable[..., Edit]  # From the cells of `texts`.
    grade: str


class Layout(NamedTuple):
    sides: list[Side]
    label: str | None  # The column that says which side is funnier.
    scale: tuple[float, float] = (0, 3)


def layout_of(table: Table) -> Layout:
    is_pair = not table.has("original") and any(map(table.has, _PAIRED))
    suffixes = ("1", "2") if is_pair else ("",)
    is_plain = table.has(f"edited{suffixes[0]}") and not table.has(f"edit{suffixes[0]}")
    change, parse = ("edited", find_edit) if is_plain else ("edit", read_edit)
    sides = [Side(s, (f"original{s}", change + s), parse, f"meanGrade{s}") for s in suffixes]
    return Layout(sides, "label" if is_pair and table.has("label") else None)
