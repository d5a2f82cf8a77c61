"""Recognising a split by the name of a file or a sheet, or by the values of a column."""

import logging
import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from humor_jax.data.tables import Table
from humor_jax.preprocessing import column_key

# The names of each split, without case or punctuation. The first is the one that the task uses.
SPLITS = {
    "train": ("train", "training"),
    "funlines": ("trainfunlines", "funlines", "funlinestrain"),
    "dev": ("dev", "validation", "valid", "val", "development"),
    "test": ("test", "testing"),
}
SPLIT_OF = {spelling: split for split, spellings in SPLITS.items() for spelling in spellings}
_TASK = r"(?:sub)?task0?(?P<task>[12])"
_STEM = re.compile(
    rf"(?:{_TASK})?(?P<split>{'|'.join(SPLIT_OF)})(?:set|data|split)?"
    r"(?P<labelled>withlabels?|labell?ed|gold)?(?:\d+of\d+)?"
)
_FILE = re.compile(r"(\w.*)\.(?:(csv|tsv|txt|jsonl|parquet|xlsx)|json|ndjson)(\.gz)?", re.I)
SPLIT_COLUMNS = ("split", "set", "subset", "partition")

log = logging.getLogger(__name__)


def rank_file(member: str, subtask: int, split: str) -> tuple[bool, bool, int] | None:
    """How well a file's path fits a split, lowest first, or None if it is not that split's.

    A file named as labelled comes first, because older releases of the task have an unlabelled
    test.csv beside test_with_label.csv. Then comes the task's own name, and then the least deep.
    """
    *folders, name = re.split(r"[/\\]", member.removeprefix("./"))
    file = _FILE.fullmatch(name)
    stem = file and _STEM.fullmatch(column_key(file[1]))
    if not file or not stem or SPLIT_OF[stem["split"]] != split:
        return None
    folder = re.search(rf"{_TASK}$", column_key(folders[-1])) if folders else None
    task = stem["task"] or (folder and folder["task"])
    if not (int(task) == subtask if task else len(folders) <= 1 or folders[-1] == "data"):
        return None
    official = stem[0].removesuffix("withlabel") == SPLITS[split][0] and file[2] and not file[3]
    return not stem["labelled"], not official, len(folders)


def divide(sheets: Mapping[str, Table], own: str) -> list[tuple[str, Table]]:
    """Divide a file into splits, by its sheets' titles or by a column such as `split`.

    `own` is the split that the file as a whole was given for, such as "train" for train.csv.
    """
    parts = [part for title, sheet in sheets.items() for part in _by_column(title, sheet)]
    return assign_parts(parts, own, split_named)


def assign_parts(
    parts: Sequence[tuple[str, Table]], own: str, split_of: Callable[[str], str | None]
) -> list[tuple[str, Table]]:
    """Give each named part of a file its split.

    A part whose name is not that of a split belongs to the file's `own` split. But if another part
    is named as that split, the part with the unknown name is left out, with a warning.
    """
    if len(parts) == 1:
        return [(own, parts[0][1])]
    named = [(split_of(label), label, table) for label, table in parts]
    default = None if any(split == own for split, _, _ in named) else own
    if unplaced := [repr(label) for split, label, _ in named if not (split or default)]:
        names = ", ".join(unplaced)[:400]
        file = parts[0][1].name
        log.warning("%s: left out the rows marked %s, since that is not a split.", file, names)
    return [(found, table) for split, _, table in named if (found := split or default)]


def split_named(label: str) -> str | None:
    """The split that a label such as `Dev`, `test_set`, `Train 2020` or `task1_val` stands for."""
    key = column_key(label)
    stem = _STEM.fullmatch(key) or _STEM.fullmatch(key.rstrip(string.digits))
    return SPLIT_OF[stem["split"]] if stem else None


def _by_column(title: str, sheet: Table) -> list[tuple[str, Table]]:
    """Divide a sheet by the first column that holds the names of splits, if it has one.

    A column such as `subset` may hold topics, one of which happens to be "training". So unless the
    column is called `split`, it must name two splits, or have no other values but empty ones.
    """
    for column in filter(sheet.has, SPLIT_COLUMNS):
        labels = sheet.cells(column).map(str)
        splits = {label: split_named(label) for label in labels.unique()}
        named = set(splits.values()) - {None}
        has_others = any(label.strip() and not split for label, split in splits.items())
        needed = 2 if has_others and column != "split" else 1
        if len(splits) > 1 and len(named) >= needed:
            parts = sheet.frame.groupby(labels.to_numpy(), sort=False)
            return [(str(label), replace(sheet, frame=frame)) for label, frame in parts]
    return [(title, sheet)]
