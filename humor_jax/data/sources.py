"""`Source`: where rows come from, which is the download, a zip, a folder, one file or frames."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from humor_jax.config.schema import DataConfig
from humor_jax.data import download
from humor_jax.data.columns import expected_columns, form_of
from humor_jax.data.gold import UngradedError, may_hold_labels
from humor_jax.data.limits import unzip, zip_members
from humor_jax.data.rows import USUAL, Rows, parse_rows
from humor_jax.data.split_names import SPLIT_OF, SPLITS, divide, rank_file
from humor_jax.data.tables import Table, from_frame, join_tables
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.preprocessing import column_key

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "PathLike | pd.DataFrame | Mapping[str, PathLike | pd.DataFrame]"

DEFAULT = "humicroedit"
FRAMES = "frames"  # The name of a source that was given in Python, and so cannot be reopened.
SAMPLE = Path(__file__).parent / "sample"

# The fingerprints of subtask 1's dev file, as published and in the Duluth authors' copy, and of
# subtask 2's.
_OFFICIAL_DEV = ("f2bdc29d3afe9828", "92541ec2311f9c57", "092583270a8e02ef")


class Reader:
    """Turns a file's bytes into sheets, divides those into splits, and parses their rows.

    `runs.migrations` overrides these steps, to read a file as an older release did.
    """

    def sheets(self, content: bytes, name: str, data: DataConfig) -> dict[str, Table]:
        from humor_jax.data.formats import parse_sheets  # Late, because it imports pandas.

        return parse_sheets(content, name, expected_columns(data), data)

    def divide(self, sheets: Mapping[str, Table], own: str) -> list[tuple[str, Table]]:
        return divide(sheets, own)

    def rows(self, table: Table, data: DataConfig) -> Rows:
        return parse_rows(table, True, data=data)


@dataclass(eq=False)
class Source(ABC):
    """Finds the file of each split, and reads it only once."""

    name: str
    data: DataConfig = field(default=USUAL, kw_only=True)  # The settings that files are read with.
    reader: Reader = field(default_factory=Reader, kw_only=True)
    _parts: dict[object, list[tuple[str, Table]]] = field(default_factory=dict, init=False)
    _rows: dict[object, Rows] = field(default_factory=dict, init=False)

    def read_as(self, data: DataConfig) -> Self:
        """The same files, read with other settings. The two sources share what they have read."""
        source = copy(self)
        source.data = data.reading
        return source

    @abstractmethod
    def _find(self, subtask: int, split: str) -> str | None:
        """The name of the split's own file, if it has one."""

    @abstractmethod
    def _sheets(self, file: str) -> dict[str, Table]: ...

    def tables(self, subtask: int, split: str) -> tuple[Table, ...]:
        """The sheets or parts of files that make up a split, before their rows are checked."""
        # A split that has no file of its own may be a part of the training file.
        own = split if self._find(subtask, split) else "train"
        if (file := self._find(subtask, own)) is None:
            return ()
        key = own, file, self.data.header, *expected_columns(self.data)
        if key not in self._parts:
            self._parts[key] = self.reader.divide(self._sheets(file), own)
        tables = tuple(table for name, table in self._parts[key] if name == split)
        # A workbook may have sheets of both subtasks.
        return tuple(t for t in tables if len(form_of(t, self.data).sides) == subtask) or tables

    def read(self, subtask: int, split: str) -> Rows | None:
        """A split's graded rows, if it has any. A user's files serve for either subtask."""
        if not (tables := self.tables(subtask, split)):
            return None
        if (tables, self.data) not in self._rows:
            data = self.data if split == "train" else self._with_target(subtask, tables[0])
            rows = self.reader.rows(join_tables(tables[0].name, tables), data)
            self._rows[tables, self.data] = rows
            self._rows.setdefault((tables, rows.settled(self.data)), rows)
        return self._rows[tables, self.data]

    def _with_target(self, subtask: int, table: Table) -> DataConfig:
        """The settings for reading a dev or test table, with the target of the training file.

        Read by itself, a small file whose ratings are all 0 or 1 would be taken for labels.
        """
        if not self.data.target and may_hold_labels(form_of(table, self.data), self.data):
            with suppress(UngradedError):
                if (train := self.read(subtask, "train")) and train.subtask == 1:
                    return self.data.model_copy(update={"target": train.target})
        return self.data


def open_source(source: "Data | None", sample: bool = False) -> Source:
    if source is None:
        source = SAMPLE if sample else os.environ.get("HUMOR_JAX_DATA") or DEFAULT
    if not isinstance(source, str | os.PathLike):
        return _Given(FRAMES, _by_split(source))
    path = Path(source).expanduser()
    if str(source) == DEFAULT and not path.exists():
        return Tree(DEFAULT)
    if not path.exists():
        raise HumorJaxError(f"The data source {source} does not exist.")
    name = str(path.resolve())
    if path.is_dir() or path.suffix.lower() == ".zip":
        return Tree(name)
    return _Given(name, {"train": name})


def data_kind(source: Source, dev: Rows) -> Literal["sample", "humicroedit", "own"]:
    """Whose data this is. A local copy of the task's data is recognised by its dev rows."""
    if source.name == str(SAMPLE.resolve()):
        return "sample"
    official = source.name == DEFAULT or dev.fingerprint()[:16] in _OFFICIAL_DEV
    return "humicroedit" if official else "own"


@dataclass(eq=False)
class _Given(Source):
    """A source that was given as one file, or as a file or a frame for each split."""

    splits: Mapping[str, PathLike | Table]

    def _find(self, subtask: int, split: str) -> str | None:
        return split if split in self.splits else None

    def _sheets(self, file: str) -> dict[str, Table]:
        from humor_jax.data.formats import read_bytes

        if isinstance(given := self.splits[file], Table):
            return {"": given}
        return self.reader.sheets(read_bytes(given), str(given), self.data)


def _by_split(data: Any) -> dict[str, PathLike | Table]:
    import pandas as pd

    if not isinstance(data, pd.DataFrame | Mapping):
        raise HumorJaxError(
            "data must be a path, a pandas DataFrame, or a dictionary such as "
            f'{{"train": frame, "dev": other}}, not {type(data).__name__}.'
        )
    splits: dict[str, PathLike | Table] = {}
    for key, value in (data if isinstance(data, Mapping) else {"train": data}).items():
        split = SPLIT_OF.get(column_key(key))
        if split is None:
            raise HumorJaxError(f"data has the split {key!r}, not one of {', '.join(SPLITS)}.")
        if split in splits:
            raise HumorJaxError(f"data has the {split} split twice. Keep one.")
        if not isinstance(value, pd.DataFrame | str | os.PathLike):
            kind = type(value).__name__
            raise HumorJaxError(f"data[{key!r}] must be a DataFrame or a path, not {kind}.")
        is_frame = isinstance(value, pd.DataFrame)
        splits[split] = from_frame(value, f"the {key} frame") if is_frame else value
    return splits


@dataclass(eq=False)
class Tree(Source):
    """A folder or a zip, whose files lie side by side or in `subtask-N/` or `task-N/` folders."""

    @cached_property
    def path(self) -> Path:
        if self.name == DEFAULT:
            return download.official_zip(download.dataset_folder())
        return Path(self.name)

    def members(self) -> list[str]:
        if not self.path.is_dir():
            return zip_members(self.path)
        task = "*[Tt][Aa][Ss][Kk]*[12]/*"
        paths = (
            p for pattern in ("*", "data/*", task, f"*/{task}") for p in self.path.glob(pattern)
        )
        return [path.relative_to(self.path).as_posix() for path in paths]

    def _find(self, subtask: int, split: str) -> str | None:
        ranks = {m: rank for m in self.members() if (rank := rank_file(m, subtask, split))}
        if not ranks:
            return None
        best, *rivals = sorted(m for m, rank in ranks.items() if rank == min(ranks.values()))
        if rivals:
            raise HumorJaxError(
                f"{self.name} has both {best} and {rivals[0]}. Keep one, or join them."
            )
        return best

    def _sheets(self, file: str) -> dict[str, Table]:
        from humor_jax.data.formats import read_bytes

        if self.path.is_dir():
            return self.reader.sheets(read_bytes(path := self.path / file), str(path), self.data)
        return self.reader.sheets(unzip(self.path, file), f"{self.name}:{file}", self.data)
