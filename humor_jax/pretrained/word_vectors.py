"""Word vectors from GloVe and word2vec text files.

A text file is converted once, into a binary table in the cache that later runs memory-map.
"""

import gzip
import hashlib
import logging
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, PositiveInt, ValidationError

from humor_jax.batching.batch import Params
from humor_jax.batching.tokenization import WordTokenizer
from humor_jax.errors import HumorJaxError
from humor_jax.files import cache_folder, read_json, staged, write_json
from humor_jax.models.architecture import Architecture
from humor_jax.pretrained import hub
from humor_jax.pretrained.base import Pretrained

FORMAT = 1
GLOVE = "glove.840B.300d"
GLOVE_SHA256 = "f47355dd5b267bd10f08671e513790690233c76a9ffd73aa915d78f894a8912e"
_RESERVED = 2  # The table begins with two rows of zeros, for unknown words and for the mask.
_FILES = ("vectors.json", "vectors.f32", "words.txt")

log = logging.getLogger(__name__)


class _Facts(BaseModel):
    rows: PositiveInt
    size: PositiveInt
    sha256: str


class WordVectors(Pretrained):
    """Word vectors in a converted folder: the table, its words, and its shape and digest."""

    def __init__(self, folder: Path, name: str = "") -> None:
        self.folder, self.name = folder, name or str(folder)
        try:
            self._facts = _Facts.model_validate(read_json(folder / "vectors.json"), strict=True)
            table = np.memmap(folder / "vectors.f32", "<f4", "r")
            self.vectors = table.reshape(self._facts.rows, self._facts.size)
        except ValidationError as error:
            raise self._damaged("vectors.json lacks their rows, size or sha256") from error
        except (OSError, ValueError) as error:
            raise self._damaged(f"vectors.f32: {error}") from error
        self.architecture = Architecture(size=self._facts.size)

    @classmethod
    def find(cls, name: str) -> Self:
        """Open GloVe 840B by name, a text file or zip of vectors, or a converted folder."""
        path = Path(name).expanduser().resolve()
        if name == GLOVE:
            identity = GLOVE_SHA256
        elif path.is_dir():
            return cls(path)
        elif path.is_file():
            name, identity = str(path), f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}"
        else:
            raise HumorJaxError(
                f"There are no word vectors at {name}. Set encoder.name to {GLOVE}, or to a "
                "GloVe or word2vec text file or zip."
            )
        key = hashlib.sha256(identity.encode()).hexdigest()[:24]
        folder = cache_folder("vectors", f"v{FORMAT}-{key}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if folder.exists():
                # Windows cannot delete a mapped file, so the error, whose traceback holds the
                # memory map, must be gone before the folder is removed.
                with suppress(HumorJaxError):
                    return cls(folder, name)
                log.warning("The cached vectors in %s are damaged; converting again.", folder)
                shutil.rmtree(folder)
            _convert(_download_glove() if name == GLOVE else path, folder)
        return cls(folder, name)

    @cached_property
    def tokenizer(self) -> WordTokenizer:
        rows: dict[str, int] = {}
        try:
            with (self.folder / "words.txt").open(encoding="utf-8", newline="\n") as file:
                for row, line in zip(range(_RESERVED, self._facts.rows), file, strict=True):
                    rows.setdefault(line[:-1], row)  # If a word is repeated, its first row is used.
        except (OSError, ValueError) as error:
            raise self._damaged("words.txt does not hold a word for each row") from error
        return WordTokenizer(rows.get)

    @property
    def fingerprint(self) -> str:
        return self._facts.sha256

    def weights(self, dtypes: Mapping[str, DTypeLike] | None = None) -> Params:
        return {
            "encoder.embedding.seen": np.zeros(0, np.int32),
            "encoder.embedding.shifts": np.zeros((0, self.architecture.size), np.float32),
        }

    def save_inputs(self, folder: Path) -> None:
        for name in _FILES:
            shutil.copyfile(self.folder / name, folder / name)

    def _damaged(self, how: str) -> HumorJaxError:
        return HumorJaxError(f"The word vectors in {self.folder} are damaged: {how}.")


def _download_glove() -> Path:
    name = f"{GLOVE}.zip"
    path = hub.download("stanfordnlp/glove", None, [name], lambda *_: [name]) / name
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != GLOVE_SHA256:
            raise HumorJaxError(f"{path} does not have the expected sha256. Remove it and retry.")
    return path


@contextmanager
def _lines(path: Path) -> Iterator[Iterable[bytes]]:
    """Open a plain, gzipped or zipped text file for reading by line."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = [n for n in archive.namelist() if n.endswith((".txt", ".vec"))]
                names = [name for name in names if not name.startswith("__MACOSX")]
                if len(names) != 1:
                    raise HumorJaxError(
                        f"{path} must hold one .txt or .vec file, not {names}. Unpack the one "
                        "you want."
                    )
                with archive.open(names[0]) as member:
                    yield member
        else:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                yield file
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise HumorJaxError(f"{path} is damaged: {error}.") from error


def _entries(path: Path, lines: Iterable[bytes]) -> Iterator[tuple[str, NDArray]]:
    """Yield each word with its vector. The header or the first line sets the vectors' size."""
    size = 0
    for number, raw in enumerate(lines, 1):
        line = raw.removeprefix(b"\xef\xbb\xbf").rstrip() if number == 1 else raw.rstrip()
        if not line:
            continue
        if not size:
            fields = line.split(b" ")
            if len(fields) == 2 and all(field.isdigit() for field in fields):
                size = int(fields[1])  # word2vec's header holds the number of words and their size.
                continue
            size = len(fields) - 1
        # The numbers are split off from the right, because a GloVe word can contain spaces.
        word, *numbers = line.rsplit(b" ", size)
        try:
            vector = np.array(numbers, "<f4")
        except ValueError:
            vector = np.zeros(0, "<f4")
        if not size or len(vector) != size or not np.isfinite(vector).all():
            raise HumorJaxError(
                f"{path}, line {number}: expected a word and {size or 'its'} numbers. Binary "
                "word2vec files are not read."
            )
        yield word.decode(errors="replace"), vector


def _convert(path: Path, folder: Path) -> None:
    log.info("Converting the word vectors in %s, once.", path)
    digest, rows, size = hashlib.sha256(), _RESERVED, 0
    with staged(folder) as scratch, _lines(path) as lines:
        scratch.mkdir()
        with (
            (scratch / "vectors.f32").open("wb") as table,
            (scratch / "words.txt").open("wb") as words,
        ):
            for word, vector in _entries(path, lines):
                if not size:
                    size = len(vector)
                    table.write(bytes(_RESERVED * vector.nbytes))
                for file, content in (table, vector.tobytes()), (words, f"{word}\n".encode()):
                    file.write(content)
                    digest.update(content)
                rows += 1
        if not size:
            raise HumorJaxError(f"{path} holds no word vectors.")
        facts = {"format": FORMAT, "rows": rows, "size": size, "sha256": digest.hexdigest()}
        write_json(scratch / "vectors.json", facts)
