"""Deciding which columns of a table hold the texts, the prompt and the grades."""

from collections.abc import Callable
from typing import NamedTuple

from humor_jax.config.schema import ColumnsConfig, DataConfig
from humor_jax.data.tables import Table
from humor_jax.preprocessing import Edit, column_key, find_edit, parse_cells, read_edit, read_either

_PAIRED = ("original1", "edit1", "edited1", "original2", "edit2", "edited2")
COLUMNS = ("id", "original", "edit", "edited", *_PAIRED, "text", "chosen", "rejected")
# Without `data.columns.grade`, texts take their grades from the first of these that the file has.
TEXT_GRADES = ("score", "label", "meanGrade")


class Side(NamedTuple):
    """The columns of one edit or one text. A row has one side, or two if it is a pair."""

    suffix: str
    texts: tuple[str, ...]
    parse: Callable[..., Edit]  # It takes the cells of `texts`, and then that of any prompt.
    grade: str | None


class RowForm(NamedTuple):
    """What each row of a table holds, and in which columns."""

    sides: list[Side]
    label: str | None = None  # The column that says which side of a pair is the funnier.
    whole_texts: bool = False
    prompt: str | None = None


def expected_columns(data: DataConfig) -> list[str]:
    """The keys of the columns that may hold ids and texts."""
    named = data.columns.model_dump(exclude={"grade"}, exclude_none=True).values()
    return list(dict.fromkeys([*map(column_key, named), *COLUMNS]))


def grade_columns(data: DataConfig) -> list[str]:
    """The keys of the columns that may hold grades."""
    return [column_key(name) for name in (data.columns.grade, *TEXT_GRADES) if name]


def whole_text_columns(data: DataConfig) -> list[str]:
    """The keys of the columns that may hold a whole text or its prompt."""
    usual = "text", "chosen", "rejected", "prompt"
    return [column_key(getattr(data.columns, name) or name) for name in usual]


def form_for(table: Table, data: DataConfig) -> tuple[RowForm, DataConfig]:
    """The table's form, and the settings that apply to it.

    A model of whole texts may be given a file of edits. Unless that file has the model's own column
    of grades, the model's target and scale do not describe it, and the task's are used.
    """
    form, names = form_of(table, data), data.columns
    if form.whole_texts or not data.whole_texts:
        return form, data
    if names.id and not table.has(names.id):
        names = names.model_copy(update={"id": None})
    if names.grade and table.has(names.grade) and len(form.sides) == 1:
        data = data.model_copy(update={"columns": names})
    else:
        data = DataConfig(columns=names.model_copy(update={"grade": None}))
    return _of_edits(table, data.columns), data


def form_of(table: Table, data: DataConfig) -> RowForm:
    """Decide whether the table holds edits, single texts or pairs of texts, from its columns.

    If it has the columns of several forms, the one that `data` asks for is chosen. If no form is
    complete, one that has some of its columns is returned, so that the error can name the rest.
    """
    names = data.columns
    prompt = names.prompt or ("prompt" if table.has("prompt") else None)

    def of_texts(*sides: tuple[str, str, str | None]) -> RowForm:
        own = [Side(suffix, (text,), parse_cells, grade) for suffix, text, grade in sides]
        return RowForm(own, whole_texts=True, prompt=prompt)

    singles = of_texts(("", names.text or "text", _text_grade(table, names)))
    pairs = of_texts(
        ("1", names.chosen or "chosen", None), ("2", names.rejected or "rejected", None)
    )
    texts = [pairs, singles] if data.target == "preference" or names.chosen else [singles, pairs]
    edits = [_of_edits(table, names)]
    wants_texts = data.whole_texts or names.text or names.chosen or names.rejected

    def completeness(form: RowForm) -> tuple[bool, bool]:
        found = [table.has(column) for side in form.sides for column in side.texts]
        return all(found), any(found)

    return max(texts + edits if wants_texts else edits + texts, key=completeness)


def _of_edits(table: Table, names: ColumnsConfig) -> RowForm:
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
    return RowForm(sides, "label" if is_pair and table.has("label") else None)


def _text_grade(table: Table, names: ColumnsConfig) -> str:
    """The name of the column of grades. If there is none, "score or label" for the error."""
    return names.grade or next(filter(table.has, TEXT_GRADES), " or ".join(TEXT_GRADES[:2]))
