"""Where rows come from: the download, the official zip, a folder or one file."""

import os
import sys
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from filelock import FileLock

from humor_jax.data.rows import COLUMNS, Rows, parse_rows, read_rows, rows_from_frame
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

# A split's file names, best first: older releases have an unlabelled test.csv.
_STEMS = {
    "train": ["train"],
    "funlines": ["train_funlines"],
    "dev": ["dev_with_label", "dev"],
    "test": ["test_with_label", "test"],
}


class Source(ABC):
    name: str

    @abstractmethod
    def read(self, subtask: int, split: str) -> Rows | None:
        """A split's graded rows, if it has any. A user's folder has the same for both subtasks."""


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
    if path.is_dir():
        return _Folder(path.resolve())
    return (_Archive if path.suffix.lower() == ".zip" else _OneFile)(path.resolve())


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
            split = "dev" if key == "validation" else key
            if split not in _STEMS:
                raise HumorJaxError(f"data has the split {key!r}, not one of {', '.join(_STEMS)}.")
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
    """Files in `subtask-N/` or `task-N/` folders, or else side by side."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path

    @abstractmethod
    def _members(self) -> list[PurePosixPath]: ...

    @abstractmethod
    def _read(self, member: PurePosixPath) -> Rows: ...

    def read(self, subtask: int, split: str) -> Rows | None:
        from humor_jax.data.formats import SUFFIXES

        members = [
            member
            for member in self._members()
            if member.suffix.lower() in SUFFIXES and "__MACOSX" not in member.parts
        ]
        for stem in _STEMS[split]:
            found = [m for m in members if m.stem.lower() == stem and self._holds(m, subtask)]
            nearest = [m for m in found if len(m.parts) == min(len(f.parts) for f in found)]
            if len(nearest) > 1:
                names = " and ".join(sorted(map(str, nearest)))
                raise HumorJaxError(f"{self.name} has both {names}. Keep one.")
            if nearest:
                return self._read(nearest[0])
        return None

    def _holds(self, member: PurePosixPath, subtask: int) -> bool:
        official = member.parent.name.lower() in (f"subtask-{subtask}", f"task-{subtask}")
        return official or len(member.parts) == 1


class _Folder(_Tree):
    def _members(self) -> list[PurePosixPath]:
        patterns = ("*", "*task-[12]/*", "*/*task-[12]/*")
        paths = [path for pattern in patterns for path in self._path.glob(pattern)]
        return [PurePosixPath(path.relative_to(self._path).as_posix()) for path in paths]

    def _read(self, member: PurePosixPath) -> Rows:
        return read_rows(self._path / member, graded=True)


class _Archive(_Tree):
    def _members(self) -> list[PurePosixPath]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                return [PurePosixPath(name) for name in archive.namelist()]
        except zipfile.BadZipFile as error:
            raise HumorJaxError(f"{self.name} is not a whole zip file: {error}.") from None

    def _holds(self, member: PurePosixPath, subtask: int) -> bool:
        zipped_folder = len(member.parts) == 2 and "task-" not in member.parent.name.lower()
        return zipped_folder or super()._holds(member, subtask)

    def _read(self, member: PurePosixPath) -> Rows:
        from humor_jax.data.formats import parse_table

        content = read_member(self._path, str(member))
        return parse_rows(parse_table(content, f"{self.name}:{member}", COLUMNS), graded=True)


def read_member(path: PathLike, member: str) -> bytes:
    from humor_jax.data.formats import MAX_BYTES

    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(member).file_size > MAX_BYTES:
                raise HumorJaxError(f"{path}:{member} is over the limit of {MAX_BYTES >> 20} MB.")
            return archive.read(member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise HumorJaxError(f"Could not read {member} in {path}: {error}.") from None
