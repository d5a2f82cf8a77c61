"""Which rows a model has trained on, as digests from which no text can be read."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.headlines import Edit
from humor_jax.data.rows import Rows

SEEN_FILE = "training-digests.bin"

_SIZE = 8  # Bytes in a digest.
# Editors and tokenizers change these without changing what a text says.
_IGNORED = re.compile(r"[\s.,'\"\u2018\u2019\u201c\u201d]+")

log = logging.getLogger(__name__)


def digest(*texts: str) -> bytes:
    """The same whatever the texts' case, spacing, quotes, commas and full stops."""
    plain = _IGNORED.sub("", unicodedata.normalize("NFKC", "\0".join(texts)).casefold())
    return hashlib.blake2b(plain.encode(), digest_size=_SIZE).digest()


@lru_cache(1 << 16)  # A run asks for each edit several times, and a sweep for each cell.
def _of_edit(edit: Edit) -> bytes:
    return digest(edit.original, edit.edited)


@dataclass(frozen=True)
class Seen:
    """A set of edits. An edit is its original and its edited headline, whatever its id or grade."""

    digests: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, edits: Iterable[Edit]) -> Self:
        return cls(frozenset(map(_of_edit, edits)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(frozenset(content[i : i + _SIZE] for i in range(0, len(content), _SIZE)))

    def to_bytes(self) -> bytes:
        return b"".join(sorted(self.digests))

    def __len__(self) -> int:
        return len(self.digests)

    def __or__(self, other: Self) -> Self:
        return type(self)(self.digests | other.digests)

    def holds(self, rows: Rows) -> NDArray:
        """For each row, whether it was seen. A pair was, if either of its edits was."""
        if not self.digests:
            return np.zeros(len(rows), bool)
        found = [_of_edit(edit) in self.digests for edit in rows.edits]
        return np.array(found, bool).reshape(len(rows), rows.subtask).max(axis=1)

    def unseen(self, rows: Rows) -> NDArray:
        """The indices of the rows that a figure may use. Every figure goes through this."""
        indices = np.flatnonzero(~self.holds(rows))
        if 0 < len(indices) < len(rows):
            log.warning(
                "%s: left out %d of %d rows, because they are training rows.",
                *(rows.name, len(rows) - len(indices), len(rows)),
            )
        return indices


NOTHING = Seen()
