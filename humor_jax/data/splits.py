"""The rows that a run trains and validates on, and those that a model is evaluated on."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import Config, DataConfig
from humor_jax.data.gold import UngradedError
from humor_jax.data.left_out import REASONS
from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, Seen, digest
from humor_jax.data.sources import Source
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import Edit

_FIFTH = 2**32 // 5  # Without a dev file, groups whose 32-bit hash is below this are held out.
_RUN_REASONS = REASONS | {"also_in_train": "of dev that are training rows too"}

log = logging.getLogger(__name__)

HoldOut = Callable[[Rows], tuple[Rows, Rows]]  # Divides a training file into train and dev.
GroupNumbers = Callable[[Rows], NDArray]  # Such as `headline_numbers`.
TooLong = Callable[[Sequence[Edit]], Container[Edit]]  # Finds the edits with too many tokens.


@dataclass(frozen=True)
class Splits:
    train: Rows
    dev: Rows
    dev_is_held_out: bool  # Whether dev is a part of the training file, since there is no dev file.
    validates: bool = True  # False for a refit, in which dev has joined train.
    dev_left_out: int = 0  # How many dev rows were left out because they are training rows too.

    @property
    def left_out(self) -> dict[str, int]:
        """How many rows of the files are not used, for each reason that applies."""
        counts = Counter({"also_in_train": self.dev_left_out})
        for rows in [self.train] if self.dev_is_held_out else [self.train, self.dev]:
            counts.update({reason: len(ids) for reason, ids in rows.left_out.items()})
        return {reason: counts[reason] for reason in _RUN_REASONS if counts[reason]}

    @property
    def ungraded(self) -> int:
        return self.left_out.get("ungraded", 0)

    def describe(self) -> str:
        """One line that says what the target was taken to be, and which rows are left out."""
        train = self.train
        data = train.settled(train.reading)
        rows = "rows" + " with prompts" * bool(data.prompts)
        lost = ", ".join(f"{n:,} {_RUN_REASONS[reason]}" for reason, n in self.left_out.items())
        return (
            f"The target is {data.predicts}. Training on {len(train):,} {rows}, and validating on "
            f"{len(self.dev):,}. Rows left out: {lost or 'none'}."
        )

    def for_refitting(self) -> "Splits":
        """The splits of a refit, which trains on train and dev together."""
        if (self.train.subtask, self.train.target) != (self.dev.subtask, self.dev.target):
            raise HumorJaxError(
                f"data.refit joins {self.train.name} and {self.dev.name}, but their rows or "
                "their targets are of different kinds."
            )
        return replace(self, train=self.train.joined(self.dev), validates=False)

    def fingerprint(self, config: Config) -> str:
        """A digest of the rows, and of any other columns that the model reads."""
        both = hashlib.sha256((self.train.fingerprint() + self.dev.fingerprint()).encode())
        columns = [rows.features(config.features) for rows in (self.train, self.dev)]
        if config.loss_type.needs_judges and not config.head_type.solved:
            columns.append(self.train.judges())
            columns += [self.dev.judges()] if config.data.refit else []
        extra = b"".join(array.tobytes() for array in columns)
        return (hashlib.sha256(both.hexdigest().encode() + extra) if extra else both).hexdigest()


def headline_numbers(rows: Rows) -> NDArray:
    """A 32-bit hash of each edit's group, of shape [rows, subtask]. A group is never divided.

    An edit's group is its prompt if it has one, and otherwise its headline or its whole text. A
    prompt that most rows have, such as "Tell me a joke", is an instruction and makes no group.
    """
    of_prompt = {prompt: digest(prompt) for prompt in {e.prompt for e in rows.edits} if prompt}
    prompts = [of_prompt.get(edit.prompt) for edit in rows.edits]
    sharing = Counter(prompts)
    return as_numbers(
        [
            prompt if prompt and 2 * sharing[prompt] <= len(prompts) else digest(edit.original)
            for prompt, edit in zip(prompts, rows.edits, strict=True)
        ]
    ).reshape(len(rows), rows.subtask)


def as_numbers(digests: Sequence[bytes]) -> NDArray:
    return np.frombuffer(b"".join(own[:4] for own in digests), "<u4").astype(np.int64)


def hold_out(rows: Rows, group_numbers: GroupNumbers = headline_numbers) -> tuple[Rows, Rows]:
    """Divide rows into train and dev, which gets about a fifth of the groups.

    A pair of edits with one headline in a training group and one in a dev group is not used.
    """
    numbers = group_numbers(rows)
    lowest, highest = numbers.min(axis=1), numbers.max(axis=1)
    # The border moves only in a file so small that one side would otherwise be empty.
    border = min(max(_FIFTH, highest.min() + 1), lowest.max())
    train, dev = np.flatnonzero(lowest >= border), np.flatnonzero(highest < border)
    if rows.whole_texts:  # For texts, dev takes every row that shares no group with a training row.
        dev = np.flatnonzero(~np.isin(numbers, numbers[train]).any(axis=1))
    if not len(dev):
        raise HumorJaxError(
            f"{rows.name} has only one headline or text, or pairs that link them all, so none can "
            "be held out for dev."
        )
    return rows.take(train), rows.take(dev)


def load_splits(
    source: Source, config: DataConfig, inherited: Seen = NOTHING, too_long: TooLong | None = None
) -> Splits:
    """The rows of a run. `inherited` holds those that its starting model has trained on."""
    train = source.read(config.subtask, "train")
    if train is None:
        raise HumorJaxError(f"{source.name} has no train split for subtask {config.subtask}.")
    if train.subtask < config.subtask:
        raise HumorJaxError(f"data.subtask is 2, but {train.name} holds single edits, not pairs.")
    dev = source.read(config.subtask, "dev")
    is_held_out = dev is None
    if dev and dev.whole_texts != train.whole_texts:
        raise HumorJaxError(f"Only one of {train.name} and {dev.name} holds whole texts.")
    train, dev = _usable(train, too_long), dev and _usable(dev, too_long)
    if dev is None:
        count, (train, dev) = len(train), hold_out(train)
        across = count - len(train) - len(dev)
        log.warning(
            "%s has no dev file, so %d of its %d rows are held out.%s",
            *(source.name, len(dev), count),
            f" {across} pairs that link train and dev are not used." if across else "",
        )

    # Remove the training rows from dev first, so that data.funlines and data.limit cannot affect
    # which rows are removed.
    unseen = (inherited | Seen.of(train.edits)).unseen(dev)
    if not len(unseen):
        earlier = ", or trained the model that this run starts from" if inherited else ""
        raise HumorJaxError(
            f"Every row of {dev.name} is a training row{earlier}, so none is left to validate on. "
            "Give it other dev rows."
        )
    left_out, dev = len(dev) - len(unseen), dev.take(unseen)
    if config.funlines:
        train = _with_funlines(source, config.subtask, Splits(train, dev, is_held_out), too_long)
    train, dev = limited(train, config.limit), limited(dev, config.dev_limit or config.limit)
    return Splits(train, dev, is_held_out, dev_left_out=left_out)


def _usable(rows: Rows, too_long: TooLong | None) -> Rows:
    """Leave out the rows that are too long, and refuse a file that has lost most of its rows."""
    if too_long:
        rows = rows.without_too_long(rows.holds(too_long(rows.edits)))
    lost = {reason: len(ids) for reason, ids in rows.left_out.items()}
    total = len(rows) + sum(lost.values())
    lost.pop("repeated", None)  # Those rows are used, through their mean.
    if 2 * sum(lost.values()) > total:
        reasons = ", ".join(f"{count:,} {REASONS[reason]}" for reason, count in lost.items())
        remedy = "Check data.columns, or remove those rows."
        if "too_long" in lost and rows.whole_texts:
            remedy = "Set data.max_tokens to keep the end of each long text, or remove those rows."
        raise HumorJaxError(
            f"More than half of the {total:,} rows of {rows.name} would be left out: {reasons}. "
            + remedy
        )
    return rows


def _with_funlines(source: Source, subtask: int, splits: Splits, too_long: TooLong | None) -> Rows:
    """The training rows followed by those of FunLines that do not belong to dev."""
    train, dev, extra = splits.train, splits.dev, source.read(subtask, "funlines")
    if extra is None:
        log.warning("%s has no train_funlines.csv; training without FunLines.", source.name)
        return train
    if (extra.subtask, extra.target) != (train.subtask, train.target):
        raise HumorJaxError(f"{extra.name} and {train.name} hold different kinds of row.")
    extra = _usable(extra, too_long)
    if splits.dev_is_held_out:
        in_dev = np.isin(headline_numbers(extra), headline_numbers(dev)).any(axis=1)
    else:
        in_dev = Seen.of(dev.edits).holds(extra)
    if in_dev.any():
        log.warning("%s: left out %d rows that belong to dev.", extra.name, in_dev.sum())
    return train.joined(extra.take(np.flatnonzero(~in_dev)), source=1)


def evaluation_rows(source: Source, split: str, divide: HoldOut = hold_out) -> list[Rows]:
    """A split's rows, as a table for each subtask that the source has grades for."""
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


def lone_file(source: Source) -> list[Rows]:
    """Return all of a source's rows if it has no dev or test split, and otherwise none."""
    if any(source.tables(subtask, split) for subtask in (1, 2) for split in ("dev", "test")):
        return []
    return evaluation_rows(source, "train", lambda rows: (rows, rows))


def limited(rows: Rows, limit: int | None) -> Rows:
    """At most `limit` rows, chosen at random but the same every time, in their own order."""
    if limit is None or limit >= len(rows):
        return rows
    return rows.take(np.sort(np.random.RandomState(0).permutation(len(rows))[:limit]))
