"""A frozen encoder's pooled vectors, kept so that nothing is encoded twice."""

import hashlib
import logging
import zlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import safetensors
from numpy.typing import NDArray

from humor_jax.files import cache_folder, staged
from humor_jax.pretrained.tensors import save_tensors

FORMAT = 1

log = logging.getLogger(__name__)

Shard = tuple[Sequence[bytes], NDArray]  # Keys, and pooled vectors [keys, pools, layers, size].


class FeatureStore(Protocol):
    def shards(self, encoder: str, wanted: Container[bytes]) -> Iterator[Shard]:
        """The stored shards that hold at least one wanted key."""

    def add(self, encoder: str, shard: Shard) -> None: ...


class MemoryStore:
    """Lets the members of an ensemble share one pass over a chunk of rows."""

    def __init__(self) -> None:
        self._shards: dict[str, list[Shard]] = {}

    def shards(self, encoder: str, wanted: Container[bytes]) -> Iterator[Shard]:
        return iter(self._shards.get(encoder, []))

    def add(self, encoder: str, shard: Shard) -> None:
        self._shards.setdefault(encoder, []).append(shard)


class DiskStore:
    """Shards that never change and appear whole, so that processes share them with no lock."""

    def shards(self, encoder: str, wanted: Container[bytes]) -> Iterator[Shard]:
        for path in sorted(_folder(encoder).glob("*.safetensors")):
            try:
                shard = _read(path, wanted)
            except FileNotFoundError:
                continue  # Another process found it damaged first.
            except (safetensors.SafetensorError, ValueError, TypeError, KeyError):
                log.warning("The cache entry %s is damaged; its rows will be encoded again.", path)
                path.unlink(missing_ok=True)
                continue
            if shard:
                yield shard

    def add(self, encoder: str, shard: Shard) -> None:
        joined, pooled = b"".join(shard[0]), np.ascontiguousarray(shard[1])
        keys = np.frombuffer(joined, np.uint8).reshape(len(pooled), -1)
        name = f"{hashlib.sha256(joined).hexdigest()[:24]}.safetensors"
        with staged(_folder(encoder) / name) as scratch:
            save_tensors(scratch, {"keys": keys, "pooled": pooled}, {"crc32": _crc(keys, pooled)})


def _folder(encoder: str) -> Path:
    return cache_folder("features", f"v{FORMAT}-{encoder}")


def _crc(keys: NDArray, pooled: NDArray) -> str:
    return str(zlib.crc32(pooled.data, zlib.crc32(keys.data)))


def _read(path: Path, wanted: Container[bytes]) -> Shard | None:
    with safetensors.safe_open(path, "np") as file:
        table = file.get_tensor("keys")
        keys = [row.tobytes() for row in table]
        if not any(key in wanted for key in keys):
            return None
        pooled = file.get_tensor("pooled")
        if file.metadata()["crc32"] != _crc(table, pooled):
            raise ValueError("checksum mismatch")
    return keys, pooled
