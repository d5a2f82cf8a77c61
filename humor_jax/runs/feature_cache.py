"""The feature cache, which keeps a frozen encoder's pooled vectors so that they are made once."""

import hashlib
import logging
import zlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import safetensors
from numpy.typing import NDArray

from humor_jax.files import cache_folder, staged
from humor_jax.pretrained.tensors import save_tensors

FORMAT = 1

log = logging.getLogger(__name__)


class CacheEntry(NamedTuple):
    """The vectors of some spans that were encoded together. On disk, an entry is one file."""

    keys: Sequence[bytes]  # A digest of each span, from `Views.keys`.
    pooled: NDArray  # [spans, pools, layers, size]


class FeatureStore(Protocol):
    """Holds entries under the name of the encoder that made them."""

    def entries(self, encoder: str, wanted: Container[bytes]) -> Iterator[CacheEntry]:
        """Yield the stored entries. One that has no `wanted` key may be skipped."""

    def add(self, encoder: str, entry: CacheEntry) -> None: ...


class MemoryStore:
    """A store for one chunk of rows, so that an ensemble runs a shared encoder only once."""

    def __init__(self) -> None:
        self._entries: dict[str, list[CacheEntry]] = {}

    def entries(self, encoder: str, wanted: Container[bytes]) -> Iterator[CacheEntry]:
        return iter(self._entries.get(encoder, []))

    def add(self, encoder: str, entry: CacheEntry) -> None:
        self._entries.setdefault(encoder, []).append(entry)


class DiskStore:
    """A store in the user's cache folder.

    A file appears only once it is complete and never changes, so processes share it without locks.
    """

    def entries(self, encoder: str, wanted: Container[bytes]) -> Iterator[CacheEntry]:
        for path in sorted(_folder(encoder).glob("*.safetensors")):
            try:
                entry = _read(path, wanted)
            except FileNotFoundError:
                continue  # Another process has just deleted it as damaged.
            except (safetensors.SafetensorError, ValueError, TypeError, KeyError):
                log.warning("The cache entry %s is damaged; its rows will be encoded again.", path)
                path.unlink(missing_ok=True)
                continue
            if entry:
                yield entry

    def add(self, encoder: str, entry: CacheEntry) -> None:
        joined, pooled = b"".join(entry.keys), np.ascontiguousarray(entry.pooled)
        keys = np.frombuffer(joined, np.uint8).reshape(len(pooled), -1)
        name = f"{hashlib.sha256(joined).hexdigest()[:24]}.safetensors"
        with staged(_folder(encoder) / name) as scratch:
            save_tensors(scratch, {"keys": keys, "pooled": pooled}, {"crc32": _crc(keys, pooled)})


def _folder(encoder: str) -> Path:
    return cache_folder("features", f"v{FORMAT}-{encoder}")


def _crc(keys: NDArray, pooled: NDArray) -> str:
    return str(zlib.crc32(pooled.data, zlib.crc32(keys.data)))


def _read(path: Path, wanted: Container[bytes]) -> CacheEntry | None:
    with safetensors.safe_open(path, "np") as file:
        table = file.get_tensor("keys")
        keys = [row.tobytes() for row in table]
        if not any(key in wanted for key in keys):
            return None
        pooled = file.get_tensor("pooled")
        if file.metadata()["crc32"] != _crc(table, pooled):
            raise ValueError("checksum mismatch")
    return CacheEntry(keys, pooled)
