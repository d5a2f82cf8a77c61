"""The rows that a run trains and validates on, and those that a model is evaluated on."""

import hashlib
import logging
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import DataConfig
from humor_jax.data.rows import Rows, UngradedError
from humor_jax.data.sources import Source
from humor_jax.errors import HumorJaxError

_DEV_FOLDS = 5  # Without a dev file, one fold in this many stands in for it.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    train: Rows
    dev: Rows
    dev_is_held_out: bool  # From the training file, for want of a dev file.
    validates: bool = True  # Not once dev has joined train.

    def for_refitting(self) -> "Splits":
        if self.train.subtask != self.dev.subtask:
            raise HumorJaxError(
                f"data.refit joins {self.train.name} and {self.dev.name}, which are of different "
                "subtasks."
            )
        return replace(self, train=self.train.joined(self.dev), validates=False)

    def fingerprint(self) -> str:
        both = self.train.fingerprint() + self.dev.fingerprint()
        return hashlib.sha256(both.encode()).hexdigest()


def headline_folds(rows: Rows, count: int) -> NDArray:
    """A fold for each row, the same every time, that keeps a headline's edits together."""
    headlines = rows.headlines()
    return np.random.RandomState(0).permutation(headlines.max() + 1)[headlines] % count


def load_splits(source: Source, config: DataConfig) -> Splits:
    train = source.read(config.subtask, "train")
    if train is None:
        raise HumorJaxError(f"{source.name} has no train split for subtask {config.subtask}.")
    if train.subtask < config.subtask:
        raise HumorJaxError(f"data.subtask is 2, but {train.name} holds single edits, not pairs.")
    dev = source.read(config.subtask, "dev")
    held_out = dev is None
    if dev is None:
        train, dev = _hold_out(train)
        log.warning(
            "%s has no dev file, so %d rows (a seeded fifth of its headlines) are held out.",
            source.name,
            len(dev),
        )
    if config.funlines:
        extra = source.read(config.subtask, "funlines")
        if extra is None:
            log.warning("%s has no train_funlines.csv; training without FunLines.", source.name)
        elif extra.subtask != train.subtask:
            raise HumorJaxError(f"{extra.name} and {train.name} are of different subtasks.")
        else:
            taken = {edit.headline for edit in dev.edits} if held_out else set()
            firsts = extra.edits[:: extra.subtask]
            fresh = [i for i, edit in enumerate(firsts) if edit.headline not in taken]
            train = train.joined(extra.take(fresh), source=1)
    seen = set(_contents(train))
    if shared := sum(row in seen for row in _contents(dev)):
        log.warning(
            "%d of the %d dev rows are also train rows, which flatters the dev scores.",
            shared,
            len(dev),
        )
    return Splits(_limit(train, config.limit), _limit(dev, config.limit), held_out)


def evaluation_rows(source: Source, split: str) -> list[Rows]:
    """A split's rows for each subtask that the source has grades for."""
    found: dict[int, Rows] = {}
    ungraded = []
    for subtask in 1, 2:
        try:
            rows = source.read(subtask, split)
            if rows is None and split == "dev" and (train := source.read(subtask, "train")):
                rows = _hold_out(train)[1]
        except UngradedError as error:
            ungraded.append(error)
        else:
            found |= {rows.subtask: rows} if rows else {}
    if not found:
        raise ungraded[0] if ungraded else HumorJaxError(f"{source.name} has no {split} file.")
    if ungraded:
        log.warning("%s Only subtask %d is scored.", ungraded[0], *found)
    return list(found.values())


def _contents(rows: Rows) -> list[frozenset]:
    """Each row's edits, whatever its id and whichever way round a pair is."""
    each = rows.subtask
    return [frozenset(rows.edits[i : i + each]) for i in range(0, len(rows.edits), each)]


def _hold_out(rows: Rows) -> tuple[Rows, Rows]:
    is_dev = headline_folds(rows, _DEV_FOLDS) == 0
    if is_dev.all():
        raise HumorJaxError(f"{rows.name} has only one headline, so none can be held out for dev.")
    return rows.take(np.flatnonzero(~is_dev)), rows.take(np.flatnonzero(is_dev))


def _limit(rows: Rows, limit: int | None) -> Rows:
    if limit is None or limit >= len(rows):
        return rows
    return rows.take(np.sort(np.random.RandomState(0).permutation(len(rows))[:limit]))
