"""The two ways in which a command ends early."""

import difflib
from collections.abc import Iterable


class HumorJaxError(Exception):
    """Something the user can put right. The message names the cause."""


class Interrupted(BaseException):
    """A signal stopped training. The run is saved, and the same call resumes it."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one."""
    nearest = difflib.get_close_matches(typed, list(known), n=1, cutoff=0)
    return f" Did you mean {nearest[0]}?" if nearest else ""
