"""Which of a table's columns hold what."""

from collections.abc import Callable
from typing import NamedTuple

from humor_jax.config.schema import ColumnsConfig, DataConfig
from humor_jax.data.differences import find_edit, read_edit, read_either
from humor_jax.data.headlines import Edit, parse_text
from humor_jax.data.tables import Table, column_key

_PAIRED = ("original1", "edit1", "edited1", "original2", "edit2", "edited2")
# A header is known by these.
COLUMNS = ("id", "original", "edit", "edited", *_PAIRED, "text", "chosen", "rejected")
_TEXT_GRADES = ("score", "label", "meanGrade")


class Side(NamedTuple):
    """The columns of one edit or text. A pair has two sides."""

    suffix: str
    texts: tuple[str, ...]
    parse: Callable[..., Edit]  # From the cells of `texts`.
    grade: str | None


class Layout(NamedTuple):
    sides: list[Side]
    label: str | None = None  # The column that says which side is funnier.
    whole_texts: bool = False


def expected_columns(data: DataConfig) -> list[str]:
    named = data.columns.model_dump(exclude={"grade"}, exclude_none=True).values()
    return list(dict.fromkeys([*map(column_key, named), *COLUMNS]))


def layout_of(table: Table, data: DataConfig) -> Layout:
    """The first layout that the table has columns of, starting with those that `data` asks for."""
    names = data.columns
    text, chosen = names.text or "text", names.chosen or "chosen"
    singles = Layout([Side("", (text,), parse_text, _text_grade(table, names))], whole_texts=True)
    sides = enumerate([chosen, names.rejected or "rejected"], 1)
    pairs = Layout([Side(str(n), (name,), parse_text, None) for n, name in sides], whole_texts=True)
    texts = [pairs, singles] if data.target == "preference" or names.chosen else [singles, pairs]
    edits = [_edits(table, names)]
    has_texts = data.whole_texts or names.text or names.chosen or names.rejected
    layouts = texts + edits if has_texts else edits + texts

    def found(layout: Layout) -> list[bool]:
        return [table.has(column) for side in layout.sides for column in side.texts]

    return max(layouts, key=lambda layout: (all(found(layout)), any(found(layout))))


def _edits(table: Table, names: ColumnsConfig) -> Layout:
    original, edit = names.original or "original", names.edit or "edit"
    paired = (*_PAIRED, f"{original}1", f"{edit}1")
    is_pair = not table.has(original) and any(map(table.has, paired))
    suffixes = ("1", "2") if is_pair else ("",)
    is_plain = table.has(f"edited{suffixes[0]}") and not table.has(edit + suffixes[0])
    change, parse = ("edited", find_edit) if is_plain else (edit, read_edit)
    if names.edit and not is_plain:
        parse = read_either
    grade = names.grade or "meanGrade"
    sides = [Side(s, (original + s, change + s), parse, grade + s) for s in suffixes]
    return Layout(sides, "label" if is_pair and table.has("label") else None)


def _text_grade(table: Table, names: ColumnsConfig) -> str:
    return names.grade or next(filter(table.has, _TEXT_GRADES), " or ".join(_TEXT_GRADES[:2]))
