"""Parsing the cells that hold a table's edits or texts, with their prompts."""

import logging
from functools import partial
from typing import Any

import numpy as np

from humor_jax.config.schema import DataConfig
from humor_jax.data.checks import Checks
from humor_jax.data.columns import RowForm, Side
from humor_jax.data.tables import BadCell, Table
from humor_jax.preprocessing import MAX_TEXT, Edit, EmptyTextError

log = logging.getLogger(__name__)


def read_sides(
    table: Table, checks: Checks, form: RowForm, data: DataConfig, graded: bool
) -> list[list[Edit | None]]:
    """Parse the edits or texts of a table, and return a list of them for each side of its rows.

    An entry is None for a bad row, and for a graded row whose text is empty or over `MAX_TEXT`.
    """

    def as_messages(cell: BadCell) -> Any:
        is_list = isinstance(cell.value, list | np.ndarray)
        return list(cell.value) if is_list and form.whole_texts else cell

    prompt = [form.prompt] if form.prompt and data.prompts is not False else []
    sides = [
        checks.parse(
            partial(_parse_if_usable, side, form) if graded else side.parse,
            *side.texts,
            *prompt,
            rescue=as_messages,
        )
        for side in form.sides
    ]
    has_prompts = any(edit and edit.prompt for edits in sides for edit in edits)
    if data.prompts and form.whole_texts and not has_prompts:
        log.warning("%s has no prompts, although the model reads one before each text.", table.name)
    if data.prompts is False and (has_prompts or form.prompt):
        log.warning("%s: its prompts are not read, since the model takes none.", table.name)
        return [[edit and edit._replace(before="") for edit in edits] for edits in sides]
    return sides


def is_overlong(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) > MAX_TEXT


def _parse_if_usable(side: Side, form: RowForm, *cells: Any) -> Edit | None:
    """Parse one side of a graded row, or return None if the row is to be left out.

    A headline without an edit raises an error, but a row that has neither is merely left out.
    """
    if form.whole_texts and any(map(is_overlong, cells)):
        return None
    try:
        return side.parse(*cells)
    except ValueError as error:
        if isinstance(error, EmptyTextError) or not any(str(cell).strip() for cell in cells):
            return None
        raise
