"""All that is known about what earlier releases stored. Other modules know today's format only.

Format 1 is version 0.1's. Format 2 moved checkpoints under Orbax's manager and added checksums.
Format 3 holds rows out by their headline alone, and records the digests of the training rows and
the precision. A run keeps the rules of the format that it began in, so its number stays below 3.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from etils import epath
from numpy.typing import NDArray

from humor_jax.config.recipes import descriptions
from humor_jax.config.schema import Config, DataConfig, Recipe, models_of
from humor_jax.data.folds import AssignFolds, assign_folds
from humor_jax.data.headlines import Edit
from humor_jax.data.metrics import selection_error
from humor_jax.data.profile import EXAMPLES_FILE
from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, SEEN_FILE, Seen
from humor_jax.data.sources import Source, Tree, open_source
from humor_jax.data.split_names import SPLITS, rank_file
from humor_jax.data.splits import HoldOut, Splits, evaluation_rows, hold_out, limited
from humor_jax.errors import HumorJaxError

if TYPE_CHECKING:
    from humor_jax.runs.stored import Stored, StoredModel

RUN_FORMAT = 3

_RELEASED_DESCRIPTIONS = Path(__file__).with_name("released_descriptions.txt")
_MOST_EXAMPLES = 25_000  # From this many on, format 2's training-edits.json may be a sample.

log = logging.getLogger(__name__)


# Files


def format_to_write(began_in: int) -> int:
    """Version 0.1 would delete the checkpoints that are written now, unless the number stops it."""
    return max(began_in, 2)


def has_checksums(manifest: Mapping[str, Any]) -> bool:
    """Format 1 recorded none."""
    return bool(manifest.keys() & {"checksum", "checksums"})


def checkpoint_item(step: epath.Path) -> epath.Path:
    """Format 1 kept a checkpoint's arrays directly in the step's folder."""
    return step / "default" if "default" in {path.name for path in step.iterdir()} else step


def checkpoint_record(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not note the lowest error so far, which was always the kept step's."""
    if "best_step" in record and "lowest" not in record and record.get("dev"):
        return record | {"lowest": selection_error(record["dev"])}
    return record


# Configs


def without_recipe_description(config: Config) -> Config:
    """A recipe's claims are for its own data and encoder, and a model may have had others."""
    if config.description and config.description in _recipe_descriptions():
        return config.model_copy(update={"description": ""})
    return config


@cache
def _recipe_descriptions() -> set[str]:
    return {*_RELEASED_DESCRIPTIONS.read_text("utf-8").splitlines(), *descriptions().values()}


def is_same_setting(began_in: int, key: str, stored: object, asked: object) -> bool:
    """Until format 2, packaged recipes fixed bfloat16, and there was no `data.dev_limit`."""
    was_fixed = key.endswith("train.precision") and (stored, asked) == ("bfloat16", "auto")
    return stored == asked or (began_in < 3 and (was_fixed or key.endswith("data.dev_limit")))


def precision_begun(manifest: Mapping[str, Any], config: Recipe, is_cpu: bool) -> str:
    """Before format 3 it was not recorded, and auto meant float32 on every CPU."""
    setting = models_of(config)[0].train.precision
    return manifest.get("precision") or ("float32" if setting == "auto" and is_cpu else setting)


def kept_its_own_encoder(begun: Config, asked: Config, inherited: Config) -> bool:
    """With `train.init_from`, format 1 still took the encoder from the recipe."""
    return inherited.encoder != begun.encoder == asked.encoder


# Rows


class Rules(NamedTuple):
    """How a run divides its rows."""

    format: int = RUN_FORMAT
    as_read: Callable[[Source], Source] = lambda source: source
    hold_out: HoldOut = hold_out
    assign_folds: AssignFolds = assign_folds


def rules_of(began_in: int) -> Rules:
    if began_in >= 3:
        return Rules()
    return Rules(2, lambda source: _as_read_before(source)[0], _hold_out_by_order, _folds_by_order)


def older_splits(
    rules: Rules, source: Source, config: Config, manifest: Mapping[str, Any]
) -> Splits | None:
    """The rows that a run began with, if it began before format 3."""
    if rules.format >= 3:
        return None
    fingerprint = (manifest.get("data") or {}).get("fingerprint", "")
    found = _find_splits(source, config, fingerprint)
    return found or _splits_by_order(rules.as_read(source), config.data)


def older_dev(models: Sequence["StoredModel"], source: Source) -> Iterator[list[Rows]]:
    """The dev tables that formats 2 and 1 would have found, if a model is that old."""
    if all(model.summary.get("data", {}).get("format", 2) >= 3 for model in models):
        return
    for older in _as_read_before(source):
        with suppress(HumorJaxError):
            yield evaluation_rows(older, "dev", _hold_out_by_order)


def recover_seen(
    model: "StoredModel", source: Source | None, open_stored: Callable[[str], "Stored"]
) -> Seen:
    """What a model without digests trained on, from the rows it kept or from its data."""
    seen, whole = NOTHING, False
    with suppress(KeyError, ValueError, TypeError):  # An export may have kept none.
        seen = Seen.of(Edit(*edit) for edit, _ in json.loads(model.attached[EXAMPLES_FILE])["rows"])
        whole = len(seen) < _MOST_EXAMPLES and not model.summary.get("refit")
    if not whole and (splits := _splits_of(model, source)):
        whole, seen = True, Seen.of(splits.train.edits)
        seen |= Seen.of(splits.dev.edits) if model.summary.get("refit") else NOTHING
    if not whole:
        log.warning(
            "%s is from before models recorded their training rows, and its data is not at hand. "
            "Rows that it trained on may not be recognised.",
            model.folder,
        )
    earlier = model.config.train.init_from
    if earlier and Path(earlier).is_dir() and str(Path(earlier).absolute()) != model.folder:
        with suppress(HumorJaxError):
            for start in open_stored(earlier).models:
                stored = start.attached.get(SEEN_FILE)
                seen |= (
                    Seen.from_bytes(stored) if stored else recover_seen(start, source, open_stored)
                )
    return seen


def refitted_tables(model: "StoredModel", tables: Sequence[Rows]) -> Seen:
    """Format 2 knew the dev tables of a refit, by the fingerprint of each whole table."""
    known = (model.summary.get("refit") or {}).get("dev_fingerprints")
    found = [rows for rows in tables if known and rows.fingerprint() in known]
    return Seen.of(edit for rows in found for edit in rows.edits)


def folds_are_held_out(run: "StoredModel") -> bool:
    """Format 2's folds also scored the rows that the model of `train.init_from` had seen."""
    return "rows_left_out" in run.summary["folds"] or not run.config.train.init_from


def _splits_of(model: "StoredModel", source: Source | None) -> Splits | None:
    fingerprint = model.summary.get("data", {}).get("fingerprint", "")
    if source and (splits := _find_splits(source, model.config, fingerprint)):
        return splits
    if model.source and Path(model.source).is_absolute() and Path(model.source).exists():
        return _find_splits(open_source(model.source), model.config, fingerprint)
    return None


def _find_splits(source: Source, config: Config, fingerprint: str) -> Splits | None:
    for older in _as_read_before(source):
        with suppress(HumorJaxError):
            splits = _splits_by_order(older, config.data)
            if splits and fingerprint in ("", splits.fingerprint(config)):
                return splits
    return None


def _as_read_before(source: Source) -> list[Source]:
    """Format 2 took no sheet or column for a split. Format 1 also knew fewer file names."""
    readings = [replace(source, divides_files=False)]
    if isinstance(source, Tree):
        readings.append(_OfficialNames(source.name, divides_files=False))
    return readings


class _OfficialNames(Tree):
    def members(self) -> list[str]:
        ranks = ((m, rank_file(m, n, s)) for m in super().members() for n in (1, 2) for s in SPLITS)
        return list({member for member, rank in ranks if rank and not rank[1]})


def _splits_by_order(source: Source, config: DataConfig) -> Splits | None:
    """Dev kept any training rows that it had."""
    train, dev = source.read(config.subtask, "train"), source.read(config.subtask, "dev")
    if train is None:
        return None
    is_held_out = dev is None
    if dev is None:
        train, dev = _hold_out_by_order(train)
    if config.funlines and (extra := source.read(config.subtask, "funlines")):
        taken = {edit.headline for edit in dev.edits} if is_held_out else set()
        firsts = extra.edits[:: extra.subtask]
        fresh = [i for i, edit in enumerate(firsts) if edit.headline not in taken]
        train = train.joined(extra.take(fresh), source=1)
    return Splits(limited(train, config.limit), limited(dev, config.limit), is_held_out)


def _shuffled_headlines(rows: Rows) -> NDArray:
    """Headlines were numbered in the order of the file, a pair by its first, and then shuffled."""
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
