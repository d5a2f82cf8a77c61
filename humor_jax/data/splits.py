"""The rows that a run trains and validates on, and those that a model is evaluated on."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import Config, DataConfig
from humor_jax.data.gold import UngradedError
from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, Seen, digest
from humor_jax.data.sources import Source
from humor_jax.errors import HumorJaxError

_FIFTH = 2**32 // 5  # Without a dev file, headlines whose number is below this stand in for it.

log = logging.getLogger(__name__)

HoldOut = Callable[[Rows], tuple[Rows, Rows]]  # Divides a training file into train and dev.


@dataclass(frozen=True)
class Splits:
    train: Rows
    dev: Rows
    dev_is_held_out: bool  # From the training file, for want of a dev file.
    validates: bool = True  # Not once dev has joined train.
    dev_left_out: int = 0  # How many rows dev lost for being training rows.

    @property
    def ungraded(self) -> int:
        """How many rows their files lost for having no grade."""
        return len(self.train.ungraded) + (0 if self.dev_is_held_out else len(self.dev.ungraded))

    def for_refitting(self) -> "Splits":
        if (self.train.subtask, self.train.target) != (self.dev.subtask, self.dev.target):
            raise HumorJaxError(
                f"data.refit joins {self.train.name} and {self.dev.name}, which are of different "
                "subtasks."
            )
        return replace(self, train=self.train.joined(self.dev), validates=False)

    def fingerprint(self, config: Config) -> str:
        """Of the rows, and of any other columns that the model reads."""
        both = hashlib.sha256((self.train.fingerprint() + self.dev.fingerprint()).encode())
        columns = [rows.features(config.features) for rows in (self.train, self.dev)]
        if config.loss_type.needs_judges and not config.head_type.solved:
            columns.append(self.train.judges())
            columns += [self.dev.judges()] if config.data.refit else []
        extra = b"".join(array.tobytes() for array in columns)
        return (hashlib.sha256(both.hexdigest().encode() + extra) if extra else both).hexdigest()


def headline_numbers(rows: Rows) -> NDArray:
    """[rows, edits in a row]: a random-looking 32-bit number that depends on the headline alone."""
    numbers = b"".join(digest(edit.original)[:4] for edit in rows.edits)
    return np.frombuffer(numbers, "<u4").astype(np.int64).reshape(len(rows), rows.subtask)


def hold_out(rows: Rows) -> tuple[Rows, Rows]:
    """Train, and a fifth of the headlines as dev. A pair with a headline in each is in neither."""
    numbers = headline_numbers(rows)
    lowest, highest = numbers.min(axis=1), numbers.max(axis=1)
    # The border moves only in a file so small that one side would otherwise be empty.
    border = min(max(_FIFTH, highest.min() + 1), lowest.max())
    train, dev = np.flatnonzero(lowest >= border), np.flatnonzero(highest < border)
    if rows.whole_texts:  # Most texts are in one pair only, and then no pair is lost.
        dev = np.flatnonzero(~np.isin(numbers, numbers[train]).any(axis=1))
    if not len(dev):
        raise HumorJaxError(
            f"{rows.name} has only one headline, or pairs that link them all, so none can be held "
            "out for dev."
        )
    return rows.take(train), rows.take(dev)


def load_splits(source: Source, config: DataConfig, inherited: Seen = NOTHING) -> Splits:
    """`inherited` is what the model has trained on before this run."""
    train = source.read(config.subtask, "train")
    if train is None:
        raise HumorJaxError(f"{source.name} has no train split for subtask {config.subtask}.")
    if train.subtask < config.subtask:
        raise HumorJaxError(f"data.subtask is 2, but {train.name} holds single edits, not pairs.")
    dev = source.read(config.subtask, "dev")
    is_held_out = dev is None
    if dev and dev.whole_texts != train.whole_texts:
        raise HumorJaxError(f"Only one of {train.name} and {dev.name} holds whole texts.")
    if dev is None:
        count, (train, dev) = len(train), hold_out(train)
        across = count - len(train) - len(dev)
        log.warning(
            "%s has no dev file, so %d rows (a fifth of its %s) are held out.%s",
            *(source.name, len(dev), "texts" if train.whole_texts else "headlines"),
            f" {across} pairs with a headline on each side are not used." if across else "",
        )

    # This comes first, so that neither data.funlines nor a cut of train decides what dev loses.
    unseen = (inherited | Seen.of(train.edits)).unseen(dev)
    if not len(unseen):
        earlier = ", or trained the model that this run starts from" if inherited else ""
        raise HumorJaxError(
            f"Every row of {dev.name} is a training row{earlier}, so none is left to validate on. "
            "Give it other dev rows."
        )
    left_out, dev = len(dev) - len(unseen), dev.take(unseen)
    if config.funlines:
        train = _with_funlines(source, config.subtask, train, dev, is_held_out)
    train, dev = limited(train, config.limit), limited(dev, config.dev_limit or config.limit)
    return Splits(train, dev, is_held_out, dev_left_out=left_out)


def _with_funlines(source: Source, subtask: int, train: Rows, dev: Rows, is_held_out: bool) -> Rows:
    extra = source.read(subtask, "funlines")
    if extra is None:
        log.warning("%s has no train_funlines.csv; training without FunLines.", source.name)
        return train
    if (extra.subtask, extra.target) != (train.subtask, train.target):
        raise HumorJaxError(f"{extra.name} and {train.name} are of different subtasks.")
    if is_held_out:
        in_dev = np.isin(headline_numbers(extra), headline_numbers(dev)).any(axis=1)
    else:
        in_dev = Seen.of(dev.edits).holds(extra)
    if in_dev.any():
        log.warning("%s: left out %d rows that belong to dev.", extra.name, in_dev.sum())
    return train.joined(extra.take(np.flatnonzero(~in_dev)), source=1)


def evaluation_rows(source: Source, split: str, divide: HoldOut = hold_out) -> list[Rows]:
    """A split's rows for each subtask that the source has grades for."""
    found: dict[int, Rows] = {}
    ungraded = []
    for subtask in 1, 2:
        try:
            rows = source.read(subtask, split)
            dev = rows if split != "train" else source.read(subtask, "dev")
            if split != "test" and dev is None and (whole := source.read(subtask, "train")):
                rows = divide(whole)[split == "dev"]
        except UngradedError as error:
            ungraded.append(error)
        else:
            found |= {rows.subtask: rows} if rows else {}
    if not found:
        raise ungraded[0] if ungraded else HumorJaxError(f"{source.name} has no {split} file.")
    if ungraded:
        log.warning("%s Only subtask %d is scored.", ungraded[0], *found)
    return list(found.values())


def limited(rows: Rows, limit: int | None) -> Rows:
    if limit is None or limit >= len(rows):
        return rows
    return rows.take(np.sort(np.random.RandomState(0).permutation(len(rows))[:limit]))
