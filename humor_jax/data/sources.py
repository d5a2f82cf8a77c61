"""Where rows come from: the download, the official zip, a folder or one file."""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from filelock import FileLock

from humor_jax.data.limits import unzip, zip_members
from humor_jax.data.rows import COLUMNS, Rows, parse_rows, read_rows, rows_from_frame
from humor_jax.data.tables import column_key
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, cache_folder

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "PathLike | pd.DataFrame | Mapping[str, PathLike | pd.DataFrame]"

DEFAULT = "humicroedit"
FRAMES = "frames"  # The name of a source given in Python, which cannot be opened again by name.
SAMPLE = Path(__file__).parent / "sample"

# Subtask 1's dev rows as published and in the Duluth authors' copy, and subtask 2's.
_OFFICIAL_DEV = ("f2bdc29d3afe9828", "92541ec2311f9c57", "092583270a8e02ef")

# Each split's spellings, once case and punctuation are dropped. The first is the task's own.
_SPLITS = {
    "train": ("train", "training"),
    "funlines": ("trainfunlines", "funlines", "funlinestrain"),
    "dev": ("dev", "validation", "valid", "val", "development"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {spelling: split for split, spellings in _SPLITS.items() for spelling in spellings}
_TASK = r"(?:sub)?task0?(?P<task>[12])"
_STEM = re.compile(
    rf"(?:{_TASK})?(?P<split>{'|'.join(_SPLIT_OF)})(?:set|data|split)?"
    r"(?P<labelled>withlabels?|labell?ed|gold)?(?:\d+of\d+)?"
)
_FILE = re.compile(r"(\w.*)\.(?:(csv|tsv|txt|jsonl|parquet|xlsx)|json|ndjson)(\.gz)?", re.I)


class Source(ABC):
    name: str

    @abstractmethod
    def read(self, subtask: int, split: str) -> Rows | None:
        """A split's graded rows, if it has any. A user's folder has the same for both subtasks."""

    def as_in_format_1(self) -> "Source":
        """With only the files that a run of format 1 would have found."""
        return self


def open_source(source: "Data | None", sample: bool = False) -> Source:
    if source is None:
        source = SAMPLE if sample else os.environ.get("HUMOR_JAX_DATA") or DEFAULT
    if not isinstance(source, str | os.PathLike):
        return _Frames(source)
    path = Path(source).expanduser()
    if str(source) == DEFAULT and not path.exists():
        return _Download()
    if not path.exists():
        raise HumorJaxError(f"The data source {source} does not exist.")
    return (_Tree if path.is_dir() or path.suffix.lower() == ".zip" else _OneFile)(path.resolve())


def data_kind(source: Source, dev: Rows) -> Literal["sample", "humicroedit", "own"]:
    """Whose data this is. A local copy of the task's data is recognised by its dev rows."""
    if source.name == str(SAMPLE.resolve()):
        return "sample"
    official = source.name == DEFAULT or dev.fingerprint()[:16] in _OFFICIAL_DEV
    return "humicroedit" if official else "own"


class _Frames(Source):
    """One frame to train on, or a frame or file for each split."""

    name = FRAMES

    def __init__(self, data: Any) -> None:
        import pandas as pd

        if not isinstance(data, pd.DataFrame | Mapping):
            raise HumorJaxError(
                "data must be a path, a pandas DataFrame, or a dictionary such as "
                f'{{"train": frame, "dev": other}}, not {type(data).__name__}.'
            )
        self._splits: dict[str, Rows] = {}
        for key, value in (data if isinstance(data, Mapping) else {"train": data}).items():
            split = _SPLIT_OF.get(column_key(key))
            if split is None:
                raise HumorJaxError(f"data has the split {key!r}, not one of {', '.join(_SPLITS)}.")
            if split in self._splits:
                raise HumorJaxError(f"data has the {split} split twice. Keep one.")
            if isinstance(value, pd.DataFrame):
                self._splits[split] = rows_from_frame(value, f"the {key} frame", graded=True)
            elif isinstance(value, str | os.PathLike):
                self._splits[split] = read_rows(value, graded=True)
            else:
                kind = type(value).__name__
                raise HumorJaxError(f"data[{key!r}] must be a DataFrame or a path, not {kind}.")

    def read(self, subtask: int, split: str) -> Rows | None:
        return self._splits.get(split)


class _Download(Source):
    name = DEFAULT

    def read(self, subtask: int, split: str) -> Rows:
        import pandas as pd

        from humor_jax.data.humicroedit import Humicroedit

        cache_folder().mkdir(parents=True, exist_ok=True)
        # TFDS reports its progress on standard output, which is kept for results.
        with FileLock(cache_folder("datasets.lock")), redirect_stdout(sys.stderr):
            builder = Humicroedit(config=f"subtask-{subtask}")
            builder.download_and_prepare()
        frame = pd.DataFrame(list(builder.as_data_source(split=split)))
        return rows_from_frame(frame, f"{DEFAULT} {split}", graded=True)


class _OneFile(Source):
    def __init__(self, path: Path) -> None:
        self.name = str(path)

    def read(self, subtask: int, split: str) -> Rows | None:
        return read_rows(self.name, graded=True) if split == "train" else None


class _Tree(Source):
    """A folder or zip with files in `subtask-N/` or `task-N/` folders, or else side by side."""

    def __init__(self, path: Path, any_spelling: bool = True) -> None:
        self.name, self._path, self._is_zip = str(path), path, not path.is_dir()
        self._any_spelling = any_spelling

    def as_in_format_1(self) -> Source:
        return _Tree(self._path, any_spelling=False)

    def read(self, subtask: int, split: str) -> Rows | None:
        from humor_jax.data.formats import parse_table

        ranks = {m: rank for m in self._members() if (rank := self._rank(m, subtask, split))}
        if not ranks:
            return None
        best, *rivals = sorted(m for m, rank in ranks.items() if rank == min(ranks.values()))
        if rivals:
            raise HumorJaxError(
                f"{self.name} has both {best} and {rivals[0]}. Keep one, or join them."
            )
        if not self._is_zip:
            return read_rows(self._path / best, graded=True)
        table = parse_table(unzip(self._path, best), f"{self.name}:{best}", COLUMNS)
        return parse_rows(table, graded=True)

    def _members(self) -> list[str]:
        if self._is_zip:
            return zip_members(self._path)
        task = "*[Tt][Aa][Ss][Kk]*[12]/*"
        paths = (
            p for pattern in ("*", "data/*", task, f"*/{task}") for p in self._path.glob(pattern)
        )
        return [path.relative_to(self._path).as_posix() for path in paths]

    def _rank(self, member: str, subtask: int, split: str) -> tuple[int, ...] | None:
        """How well a file's name fits, lowest first, if it is this split's at all."""
        *folders, name = re.split(r"[/\\]", member.removeprefix("./"))
        file = _FILE.fullmatch(name)
        stem = file and _STEM.fullmatch(column_key(file[1]))
        if not file or not stem or _SPLIT_OF[stem["split"]] != split:
            return None
        folder = re.search(rf"{_TASK}$", column_key(folders[-1])) if folders else None
        task = stem["task"] or (folder and folder["task"])
        if not (int(task) == subtask if task else len(folders) <= 1 or folders[-1] == "data"):
            return None
        official = (
            stem[0].removesuffix("withlabel") == _SPLITS[split][0] and file[2] and not file[3]
        )
        if not (official or self._any_spelling):
            return None
        # Older releases have an unlabelled test.csv beside test_with_label.csv.
        return not stem["labelled"], not official, len(folders)
