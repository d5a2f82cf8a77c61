"""How graded files are read for a stored model, so that it is judged on its own target."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from humor_jax.config.recipes import overridden, reading_from
from humor_jax.config.schema import ANY_SCALE, DataConfig
from humor_jax.data.columns import TEXT_GRADES
from humor_jax.data.profile import PROFILE_FILE, Profile
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import column_key
from humor_jax.runs import older_models
from humor_jax.runs.stored import Stored, read_attached

# Two ranges of grades are on one scale if their ends differ by at most this share of the wider.
_RANGE_TOLERANCE = 0.25


def reading_for(stored: Stored, overrides: Mapping[str, Any] | None = None) -> DataConfig:
    """The model's settings for graded files, with `overrides` for a file that has other columns."""
    data = stored.data
    if data.lacks_grade_column and (column := older_models.grade_column(stored)):
        data = reading_from({"data.columns.grade": column}, data)
    return overridden(data, overrides)


def as_judged(stored: Stored, rows: Rows) -> Rows:
    """Return graded rows as the model reads them, with `other_scale` set if the scales differ."""
    if rows.target == "preference" or (rows.whole_texts and not stored.data.whole_texts):
        return rows.for_model(stored.data)
    own = reading_for(stored)
    if own.lacks_grade_column and rows.whole_texts and not rows.reading.columns.grade:
        if len(columns := list(filter(rows.has, TEXT_GRADES))) > 1:
            raise HumorJaxError(
                f"{rows.name} has the columns {' and '.join(columns)}, and this model is from "
                "before models recorded which one they were trained on. Name it, as in "
                f"--set data.columns.grade={columns[-1]}."
            )
        return rows.for_model(own)
    column = rows.grade_column or rows.reading.columns.grade or "meanGrade"
    is_own_column = column_key(column) == column_key(own.columns.grade or "meanGrade")
    if is_own_column and (rows.target, rows.scale) == (own.target or "rating", own.bounds):
        return rows.for_model(own)
    return replace(rows, other_scale=not is_on_scale_of(stored, rows)).for_model(own)


def is_on_scale_of(stored: Stored, rows: Rows) -> bool:
    """Whether the rows' grades can be compared with the model's, and not only correlated.

    Labels can always be compared with labels. Ratings can if the two stated scales are equal, and
    ratings of edits always state one. Where a file of texts or a model states no scale, the range
    of its grades is used, and the two ranges need only be close.
    """
    model = stored.data
    if rows.target != (model.target or "rating") or rows.target != "rating":
        return rows.target == model.target == "label"
    if ANY_SCALE not in (rows.scale, model.bounds) or not rows.whole_texts:
        return rows.scale == model.bounds
    low, high = (rows.grades.min(), rows.grades.max()) if rows.scale == ANY_SCALE else rows.scale
    if model.bounds != ANY_SCALE:
        own_low, own_high = model.bounds
    elif profile := read_attached(stored, PROFILE_FILE, Profile):
        own_low, own_high = profile.grades[0], profile.grades[-1]
    else:
        return False
    tolerance = _RANGE_TOLERANCE * max(high - low, own_high - own_low)
    return bool(max(abs(low - own_low), abs(high - own_high)) <= tolerance)
