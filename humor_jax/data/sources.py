"""Where rows come from: the download, the official zip, a folder or one file."""

import os
import sys
import zipfile
import zlib
from abc import ABC, abstractmethod
from contextlib import redirect_stdout
from pathlib import Path, PurePosixPath

from filelock import FileLock

from humor_jax.data.rows import COLUMNS, Rows, parse_rows, read_rows
from humor_jax.data.tables import MAX_BYTES, SUFFIXES, Table, column_key, parse_table
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, cache_folder

DEFAULT = "humicroedit"
SAMPLE = Path(__file__).parent / "sample"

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


def open_source(source: PathLike | None, sample: bool = False) -> Source:
    if source is None:
        source = SAMPLE if sample else os.environ.get("HUMOR_JAX_DATA") or DEFAULT
    path = Path(source).expanduser()
    if str(source) == DEFAULT and not path.exists():
        return _Download()
    if not path.exists():
        raise HumorJaxError(f"The data source {source} does not exist.")
    if path.is_dir():
        return _Folder(path.resolve())
    return (_Archive if path.suffix.lower() == ".zip" else _OneFile)(path.resolve())


class _Download(Source):
    name = DEFAULT

    def read(self, subtask: int, split: str) -> Rows:
        from humor_jax.data.humicroedit import Humicroedit

        cache_folder().mkdir(parents=True, exist_ok=True)
        # TFDS reports its progress on standard output, which is kept for results.
        with FileLock(cache_folder("datasets.lock")), redirect_stdout(sys.stderr):
            builder = Humicroedit(config=f"subtask-{subtask}")
            builder.download_and_prepare()
        records = list(builder.as_data_source(split=split))
        columns = list(records[0])
        lines = enumerate(([record[column] for column in columns] for record in records), 1)
        return parse_rows(Table(f"{DEFAULT} {split}", list(map(column_key, columns)), lines), True)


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
        content = read_member(self._path, str(member))
        return parse_rows(parse_table(content, f"{self.name}:{member}", COLUMNS), graded=True)


def read_member(path: PathLike, member: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(member).file_size > MAX_BYTES:
                raise HumorJaxError(f"{path}:{member} is over the limit of {MAX_BYTES >> 20} MB.")
            return archive.read(member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise HumorJaxError(f"Could not read {member} in {path}: {error}.") from None
