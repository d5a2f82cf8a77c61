"""Where rows come from: the download, the official zip, a folder, one file or frames."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from humor_jax.config.schema import DataConfig
from humor_jax.data import download
from humor_jax.data.columns import expected_columns, layout_of
from humor_jax.data.limits import unzip, zip_members
from humor_jax.data.rows import USUAL, Rows, parse_rows
from humor_jax.data.split_names import SPLIT_OF, SPLITS, divide, rank_file
from humor_jax.data.tables import Table, column_key, from_frame, join_tables
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "PathLike | pd.DataFrame | Mapping[str, PathLike | pd.DataFrame]"

DEFAULT = "humicroedit"
FRAMES = "frames"  # The name of a source given in Python, which cannot be opened again by name.
SAMPLE = Path(__file__).parent / "sample"

# Subtask 1's dev rows as published and in the Duluth authors' copy, and subtask 2's.
_OFFICIAL_DEV = ("f2bdc29d3afe9828", "92541ec2311f9c57", "092583270a8e02ef")


@dataclass(eq=False)
class Source(ABC):
    """Finds each split's file, and reads it once."""

    name: str
    divides_files: bool = field(default=True, kw_only=True)  # By sheets, or a `split` column.
    data: DataConfig = field(default=USUAL, kw_only=True)  # How its files are read.
    _parts: dict[object, list[tuple[str, Table]]] = field(default_factory=dict, init=False)
    _rows: dict[object, Rows] = field(default_factory=dict, init=False)

    def read_as(self, data: DataConfig) -> Self:
        """The same files, with these columns and this scale. Both share what they have read."""
        source = copy(self)
        source.data = data.reading
        return source

    @abstractmethod
    def _find(self, subtask: int, split: str) -> str | None:
        """The name of the split's own file, if it has one."""

    @abstractmethod
    def _sheets(self, file: str) -> dict[str, Table]: ...

    def read(self, subtask: int, split: str) -> Rows | None:
        """A split's graded rows, if it has any. A user's folder has the same for both subtasks."""
        # A split with no file of its own may be a part of the training file.
        own = split if self._find(subtask, split) else "train"
        if (file := self._find(subtask, own)) is None:
            return None
        if (key := (own, file, self.data.columns)) not in self._parts:
            sheets = self._sheets(file)
            whole = [(own, sheet) for sheet in sheets.values()]
            self._parts[key] = divide(sheets, own) if self.divides_files else whole
        tables = tuple(table for name, table in self._parts[key] if name == split)
        # A workbook may have sheets of both subtasks.
        tables = tuple(t for t in tables if len(layout_of(t, self.data).sides) == subtask) or tables
        if not tables:
            return None
        if (tables, self.data) not in self._rows:
            rows = parse_rows(join_tables(tables[0].name, tables), True, data=self.data)
            if rows.target == "label" and not self.data.target and split != "train":
                # A few ratings may all be 0 or 1 by chance.
                train = self.read(subtask, "train")
                if train and train.target == "rating":
                    rated = self.data.model_copy(update={"target": "rating"})
                    return self.read_as(rated).read(subtask, split)
            self._rows[tables, self.data] = rows
            self._rows.setdefault((tables, rows.settled(self.data)), rows)
        return self._rows[tables, self.data]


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
    """A file, or the table of a frame, for each split."""

    splits: Mapping[str, PathLike | Table]

    def _find(self, subtask: int, split: str) -> str | None:
        return split if split in self.splits else None

    def _sheets(self, file: str) -> dict[str, Table]:
        from humor_jax.data.formats import parse_sheets, read_bytes

        if isinstance(given := self.splits[file], Table):
            return {"": given}
        return parse_sheets(read_bytes(given), str(given), expected_columns(self.data))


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
    """A folder or zip with files in `subtask-N/` or `task-N/` folders, or else side by side."""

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
        from humor_jax.data.formats import parse_sheets, read_bytes

        expected = expected_columns(self.data)
        if self.path.is_dir():
            return parse_sheets(read_bytes(self.path / file), str(self.path / file), expected)
        return parse_sheets(unzip(self.path, file), f"{self.name}:{file}", expected)
