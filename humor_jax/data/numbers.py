"""Numbers as people write them, with decimal commas or with commas between thousands."""

import re
from collections.abc import Callable, Iterable

from humor_jax.preprocessing import tidy

_PLAIN_SIGNS = str.maketrans("\uff0c\uff0e\u2212\uff0d", ",.--")  # From their full-width forms.
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?")
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def parse_number(cell: str) -> float | None:
    """A plain decimal with a point or a comma, or None if the cell is not one."""
    text = _plain(cell).replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def number_parser(column: Iterable[object]) -> Callable[[str], float | None]:
    """`parse_number` for the cells of one column, which together show what its commas mean.

    `0,5` shows that they mark decimals, and `1,000,000` or `1,000.5` that they mark thousands. If
    the column has only numbers like `12,345`, the parser raises a ValueError for each of those.
    """
    cells = {_plain(cell) for cell in set(column) if isinstance(cell, str)}
    with_commas = [cell for cell in cells if "," in cell]
    has_decimal_commas = any(
        parse_number(cell) is not None and not _IN_THOUSANDS.fullmatch(cell) for cell in with_commas
    )
    has_thousands = any(
        _IN_THOUSANDS.fullmatch(cell) and parse_number(cell) is None for cell in with_commas
    )

    def parse(cell: str) -> float | None:
        text = _plain(cell)
        if not _IN_THOUSANDS.fullmatch(text) or (has_decimal_commas and not has_thousands):
            return parse_number(text)
        if has_thousands and not has_decimal_commas:
            return parse_number(text.replace(",", ""))
        raise ValueError(
            f"the comma in {text[:40]!r} may mark thousands or decimals; use a point or none"
        )

    return parse


def _plain(cell: str) -> str:
    return tidy(cell).translate(_PLAIN_SIGNS)
