"""How earlier formats divided rows into train, dev and folds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from humor_jax.config.schema import Config, DataConfig
from humor_jax.data.folds import AssignFolds, assign_folds
from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, Seen, format_3_digest
from humor_jax.data.sources import Source, Tree
from humor_jax.data.splits import HoldOut, Splits, as_numbers, evaluation_rows, hold_out, limited
from humor_jax.errors import HumorJaxError
from humor_jax.runs.migrations.files import RUN_FORMAT
from humor_jax.runs.migrations.readers import Format2Reader, Format3Reader, OfficialNames


class Rules(NamedTuple):
    """How a run reads its files and divides its rows. The defaults are today's rules."""

    format: int = RUN_FORMAT
    as_read: Callable[[Source], Source] = lambda source: source
    hold_out: HoldOut = hold_out
    assign_folds: AssignFolds = assign_folds


def rules_of(began_in: int) -> Rules:
    if began_in >= RUN_FORMAT:
        return Rules()
    if began_in == 3:
        return Rules(
            3,
            lambda source: replace(source, reader=Format3Reader()),
            partial(hold_out, group_numbers=_format_3_numbers),
            partial(assign_folds, numbers=_format_3_numbers),
        )
    return Rules(
        2,
        lambda source: replace(source, reader=Format2Reader()),
        _hold_out_by_order,
        _folds_by_order,
    )


def older_splits(
    rules: Rules,
    source: Source,
    config: Config,
    manifest: Mapping[str, Any],
    inherited: Seen = NOTHING,
) -> Splits | None:
    """The rows that a run of an earlier format began with, or None for a run of today's format.

    If the data has changed since, the new rows are returned, divided by the old rules. Their
    fingerprint then differs from the recorded one, so the run refuses to resume.
    """
    if rules.format >= RUN_FORMAT:
        return None
    fingerprint = (manifest.get("data") or {}).get("fingerprint", "")
    found = find_splits(rules, source, config, fingerprint, inherited)
    return found or _splits(rules, rules.as_read(source), config.data, inherited)


def find_splits(
    rules: Rules, source: Source, config: Config, fingerprint: str, inherited: Seen = NOTHING
) -> Splits | None:
    """The rows that an earlier format took from a source, if they have the given fingerprint."""
    for older in _as_read_before(rules, source):
        with suppress(HumorJaxError):
            splits = _splits(rules, older, config.data, inherited)
            if splits and fingerprint in ("", splits.fingerprint(config)):
                return splits
    return None


def older_dev(formats: Iterable[int], source: Source) -> Iterator[list[Rows]]:
    """The dev tables that each earlier format among `formats` would have found."""
    for rules in map(rules_of, sorted({max(own, 2) for own in formats if own < RUN_FORMAT})):
        for older in _as_read_before(rules, source):
            with suppress(HumorJaxError):
                yield evaluation_rows(older, "dev", rules.hold_out)


def _as_read_before(rules: Rules, source: Source) -> list[Source]:
    """List the ways in which a run of an earlier format may have read the source.

    A resumed run of format 1 is renumbered as format 2, so that number gets both formats' ways.
    """
    older = rules.as_read(source)
    if rules.format == 2 and isinstance(source, Tree):
        return [older, OfficialNames(source.name, data=source.data, reader=older.reader)]
    return [older]


def _splits(rules: Rules, source: Source, config: DataConfig, inherited: Seen) -> Splits | None:
    train, dev = source.read(config.subtask, "train"), source.read(config.subtask, "dev")
    if train is None:
        return None
    splits = Splits(train, dev, False) if dev else Splits(*rules.hold_out(train), True)
    extra = source.read(config.subtask, "funlines") if config.funlines else None
    if rules.format == 3:
        splits = _format_3_splits(splits, extra, inherited)
        dev_limit = config.dev_limit or config.limit
    else:
        splits, dev_limit = _format_2_splits(splits, extra), config.limit
    return replace(
        splits, train=limited(splits.train, config.limit), dev=limited(splits.dev, dev_limit)
    )


def _format_3_splits(splits: Splits, funlines: Rows | None, inherited: Seen) -> Splits:
    """Remove seen rows from dev and add FunLines to train, as format 3 did.

    It worked as `load_splits` does, but compared texts by `format_3_digest`.
    """
    train, dev = splits.train, splits.dev
    is_seen = _has_format_3_digest(dev, inherited.digests | set(_format_3_digests(train)))
    dev = dev.take(np.flatnonzero(~is_seen))
    if funlines:
        if splits.dev_is_held_out:
            in_dev = np.isin(_format_3_numbers(funlines), _format_3_numbers(dev)).any(axis=1)
        else:
            in_dev = _has_format_3_digest(funlines, frozenset(_format_3_digests(dev)))
        train = train.joined(funlines.take(np.flatnonzero(~in_dev)), source=1)
    return replace(splits, train=train, dev=dev, dev_left_out=int(is_seen.sum()))


def _format_3_digests(rows: Rows) -> list[bytes]:
    return [format_3_digest(edit.original, edit.edited) for edit in rows.edits]


def _has_format_3_digest(rows: Rows, digests: frozenset[bytes]) -> NDArray:
    found = np.array([own in digests for own in _format_3_digests(rows)], bool)
    return found.reshape(len(rows), rows.subtask).max(axis=1)


def _format_3_numbers(rows: Rows) -> NDArray:
    numbers = as_numbers([format_3_digest(edit.original) for edit in rows.edits])
    return numbers.reshape(len(rows), rows.subtask)


def _format_2_splits(splits: Splits, funlines: Rows | None) -> Splits:
    """Add FunLines to train. Formats 1 and 2 left dev whole, even if it held training rows."""
    if not funlines:
        return splits
    taken = {edit.headline for edit in splits.dev.edits} if splits.dev_is_held_out else set()
    firsts = funlines.edits[:: funlines.subtask]
    fresh = [i for i, edit in enumerate(firsts) if edit.headline not in taken]
    return replace(splits, train=splits.train.joined(funlines.take(fresh), source=1))


def _shuffled_headlines(rows: Rows) -> NDArray:
    """Return the number by which formats 1 and 2 assigned each row to dev or to a fold.

    They numbered the headlines in the file's order, and shuffled the numbers. A pair had the number
    of its first headline.
    """
    headlines = rows.headlines()
    return np.random.RandomState(0).permutation(headlines.max() + 1)[headlines]


def _hold_out_by_order(rows: Rows) -> tuple[Rows, Rows]:
    is_dev = _shuffled_headlines(rows) % 5 == 0
    return rows.take(np.flatnonzero(~is_dev)), rows.take(np.flatnonzero(is_dev))


def _folds_by_order(train: Rows, count: int) -> NDArray:
    own, headlines = np.flatnonzero(train.sources == 0), train.headlines()
    by_headline = np.zeros(headlines.max() + 1, int)
    by_headline[headlines[own]] = 1 + _shuffled_headlines(train.take(own)) % count
    return np.repeat(by_headline[headlines][:, None], train.subtask, axis=1)
