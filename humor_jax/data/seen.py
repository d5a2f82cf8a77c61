"""`Seen`: the rows that a model has trained on, as digests from which no text can be read."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from humor_jax.data.rows import Rows
from humor_jax.preprocessing import Edit

SEEN_FILE = "training-digests.bin"

_SIZE = 8  # The bytes in a digest.
# Unicode classes these as letters or as marks on letters, but they are blank or belong to emoji:
# variation selectors, Hangul fillers, the grapheme joiner, the keycap and the information sign.
_NOT_LETTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u20e3\u2139\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_FORMAT_3_IGNORED = re.compile(r"[\s.,'\"\u2018\u2019\u201c\u201d]+")

log = logging.getLogger(__name__)


class _OnlyCategories(dict[int, int | None]):
    """A table for `str.translate` that keeps the characters of some Unicode categories."""

    def __init__(self, categories: str) -> None:
        self._categories = categories

    def __missing__(self, code: int) -> int | None:
        is_kept = unicodedata.category(chr(code))[0] in self._categories
        self[code] = code if is_kept and not _NOT_LETTERS.match(chr(code)) else None
        return self[code]


# Marks count as letters, since scripts such as Devanagari and Thai write their vowels with them.
_LETTERS_AND_DIGITS, _SYMBOLS_AND_PUNCTUATION = _OnlyCategories("LMN"), _OnlyCategories("SP")


def digest(*texts: str) -> bytes:
    """A digest that a text shares with its reposts, since only letters and digits count.

    A text that has none, such as a row of emoji, is known by its symbols and punctuation.
    """
    return _hash("\0".join(map(_essence, texts)))


def format_3_digest(*texts: str) -> bytes:
    """The digest that models in storage format 3 hold (see docs/formats.md).

    It ignores only case, spaces, quotes, commas and full stops.
    """
    plain = unicodedata.normalize("NFKC", "\0".join(texts)).casefold()
    return _hash(_FORMAT_3_IGNORED.sub("", plain))


def _essence(text: str) -> str:
    # Symbols are removed before normalising too, or the trademark sign would become the letters TM.
    letters = unicodedata.normalize("NFKC", text.translate(_LETTERS_AND_DIGITS)).casefold()
    return letters.translate(_LETTERS_AND_DIGITS) or text.translate(_SYMBOLS_AND_PUNCTUATION)


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=_SIZE).digest()


@lru_cache(1 << 16)  # A run asks for each edit several times, and a sweep does so for each cell.
def _of_edit(edit: Edit) -> bytes:
    return digest(edit.original, edit.edited)


@dataclass(frozen=True)
class Seen:
    """A set of edits. Each is known by its original and edited headline, not by its id or grade."""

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

    def __contains__(self, edit: Any) -> bool:
        """Look for the edit's current digest, and then for its format 3 digest.

        One set may hold both kinds, because a model inherits the digests of `train.init_from`.
        """
        if _of_edit(edit) in self.digests:
            return True
        return format_3_digest(edit.original, edit.edited) in self.digests

    def holds(self, rows: Rows) -> NDArray:
        """For each row, whether it was seen. A pair was seen if either of its edits was."""
        return rows.holds(self) if self.digests else np.zeros(len(rows), bool)

    def unseen(self, rows: Rows) -> NDArray:
        """The indices of the rows that a metric may use. Every metric's rows pass through here."""
        indices = np.flatnonzero(~self.holds(rows))
        if 0 < len(indices) < len(rows):
            log.warning(
                "%s: left out %d of %d rows, because they are training rows.",
                *(rows.name, len(rows) - len(indices), len(rows)),
            )
        return indices


NOTHING = Seen()
