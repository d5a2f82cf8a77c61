"""Telling a split by the name of a file, of a sheet, or in a column."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from humor_jax.data.tables import Table, column_key

# Each split's spellings, once case and punctuation are dropped. The first is the task's own.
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
_SPLIT_COLUMNS = ("split", "set", "subset", "partition")

log = logging.getLogger(__name__)


def rank_file(member: str, subtask: int, split: str) -> tuple[bool, bool, int] | None:
    """If a file is this split's: whether it is unlabelled, whether it is respelt, and its depth.

    The lowest fits best. Older releases have an unlabelled test.csv beside test_with_label.csv.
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
    """The parts of the file of the split `own`, each with the split that it belongs to.

    A file is divided by its sheets' titles or by a column such as `split`. Rows that neither
    places belong to `own`, unless others are named as its rows: then they are left out.
    """
    parts = [part for title, sheet in sheets.items() for part in _by_column(title, sheet)]
    if len(parts) == 1:
        return [(own, parts[0][1])]
    named = [(_split_in(label), label, table) for label, table in parts]
    default = None if any(split == own for split, _, _ in named) else own
    if unplaced := [repr(label) for split, label, _ in named if not (split or default)]:
        log.warning("%s: left out %s, which name no split.", parts[0][1].name, ", ".join(unplaced))
    return [(found, table) for split, _, table in named if (found := split or default)]


def _by_column(title: str, sheet: Table) -> list[tuple[str, Table]]:
    for column in filter(sheet.has, _SPLIT_COLUMNS):
        labels = sheet.frame[column].map(str)
        distinct = labels.unique()
        if 1 < len(distinct) <= 20 and any(map(_split_in, distinct)):
            return [(own, replace(sheet, frame=sheet.frame[labels == own])) for own in distinct]
    return [(title, sheet)]


def _split_in(label: str) -> str | None:
    """`Dev`, `test_set`, `Train 2020` and `task1_val` each name one."""
    if stem := _STEM.fullmatch(column_key(label)):
        return SPLIT_OF[stem["split"]]
    found = {SPLIT_OF.get(word) for word in re.findall("[a-z]+", label.lower())} - {None}
    return found.pop() if len(found) == 1 else None
