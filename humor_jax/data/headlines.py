"""The parsing of headlines and texts, which is defined in `humor_jax.preprocessing`."""

from humor_jax.preprocessing import (
    MAX_EDIT,
    MAX_HEADLINE,
    MAX_TEXT,
    SPAN,
    Edit,
    checked_text,
    named,
    parse_edit,
    parse_text,
    tidy,
)

__all__ = [
    "MAX_EDIT",
    "MAX_HEADLINE",
    "MAX_TEXT",
    "SPAN",
    "Edit",
    "checked_text",
    "named",
    "parse_edit",
    "parse_text",
    "tidy",
]
