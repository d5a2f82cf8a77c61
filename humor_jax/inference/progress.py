"""Logging the progress of a long scoring job, in a line every few seconds."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

OnProgress = Callable[[float], None]  # It is called with the fraction of the work that is done.

_LINE_SECONDS = 15

log = logging.getLogger(__name__)


class ProgressLog:
    """Logs the share that is done and the time that is left.

    The rate is measured from the first update, so that the time spent compiling does not count.
    """

    def __init__(self, work: str) -> None:
        self._work, self._shown = work, time.monotonic()
        self._first: tuple[float, float] | None = None

    def __call__(self, done: float) -> None:
        now = time.monotonic()
        began, before = self._first = self._first or (now, done)
        if done > before and now - self._shown >= _LINE_SECONDS:
            left = timedelta(seconds=round((now - began) / (done - before) * (1 - done)))
            log.info("%s: %d%%, %s left", self._work, 100 * done, left)
            self._shown = now


def part_of(report: OnProgress, place: int, parts: int) -> OnProgress:
    """Adapt `report` to the part at index `place`, when the work has `parts` equal parts."""
    return lambda done: report((place + done) / parts)
