"""The exceptions that end a command early, and the hint for a mistyped name."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import cache

_NEAR = 0.75  # The similarity of a four-letter word with two letters swapped.


class HumorJaxError(Exception):
    """A problem that the user can put right. The message names the cause."""


class Interrupted(BaseException):
    """A signal stopped training. The run is saved, and the same call resumes it."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known names nearest to `typed`, or "" if none is near.

    Dotted keys are matched by their last parts. Otherwise all keys of a section would look alike.
    """
    typed = typed[:200].lower()
    section, _, last = typed.rpartition(".")
    nearness = cache(_nearness)
    scores = {}
    for name in known:
        home, dot, word = name.lower().rpartition(".")
        if typed.replace("_", ".") == name.replace("_", "."):
            return f" Did you mean {name}?"
        if score := nearness(last if dot else typed, word):
            scores[name] = score + nearness(section, home)
    best = max(scores.values(), default=0)
    nearest = sorted((name for name in scores if scores[name] == best), reverse=True)
    return f" Did you mean {' or '.join(nearest[:3])}?" if nearest else ""


def _nearness(typed: str, name: str) -> float:
    """Score how likely it is that `typed` meant `name`, from 0 to 1.

    The score is above 0 for a misspelling, for the name's initials, and for a name that has one
    word too many or too few.
    """
    similarity = SequenceMatcher(None, typed, name).ratio()
    ours, theirs = (re.findall(r"[^\W_]+", text) for text in (typed, name))
    initials = len(theirs) > 1 and typed == "".join(word[0] for word in theirs)
    one_word_apart = ours and theirs and len(set(ours) ^ set(theirs)) <= 1
    return max(similarity, _NEAR) if similarity >= _NEAR or initials or one_word_apart else 0
