"""A disk cache for small JSON values that are slow to compute."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from humor_jax.errors import HumorJaxError
from humor_jax.files import cache_folder, write_bytes

FORMAT = 1


class Memo:
    """One entry of the cache, keyed by a hash of the `inputs` that its value is computed from."""

    def __init__(self, kind: str, inputs: Iterable[bytes]) -> None:
        key = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in inputs))
        self._path = cache_folder(kind, f"v{FORMAT}-{key.hexdigest()[:32]}.json.gz")

    def read(self) -> Any:
        """Return the value, or None if there is none or gzip's checksum finds it damaged."""
        try:
            return json.loads(gzip.decompress(self._path.read_bytes()))
        except (OSError, EOFError, zlib.error, ValueError):
            return None

    def write(self, value: Any) -> None:
        with suppress(HumorJaxError):  # A cache that cannot be written costs only time.
            write_bytes(self._path, gzip.compress(json.dumps(value).encode(), 1))
