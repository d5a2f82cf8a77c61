"""Working out what a model of an earlier format did not record about its training rows."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from humor_jax.data.columns import TEXT_GRADES
from humor_jax.data.profile import EXAMPLES_FILE
from humor_jax.data.rows import Rows
from humor_jax.data.seen import NOTHING, SEEN_FILE, Seen, format_3_digest
from humor_jax.data.sources import Source, open_source
from humor_jax.data.splits import Splits
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import Edit
from humor_jax.runs.migrations import find_splits, rules_of
from humor_jax.runs.stored import Stored, StoredModel, open_stored

_MOST_EXAMPLES = 25_000  # With this many rows or more, training-edits.json may be only a sample.

log = logging.getLogger(__name__)


def format_of(model: StoredModel) -> int:
    """The format that the model's run began in. Formats 1 and 2 did not say, and count as 2."""
    return model.summary.get("data", {}).get("format", 2)


def kept_edits(model: StoredModel) -> list[Edit]:
    """The training rows in the model's training-edits.json. An export usually has none."""
    with suppress(KeyError, ValueError, TypeError):
        return [Edit(*edit) for edit, _ in json.loads(model.attached[EXAMPLES_FILE])["rows"]]
    return []


def recover_seen(model: StoredModel, source: Source | None) -> Seen:
    """The training rows of a model without digests, from the rows that it kept or from its data."""
    edits, is_refit = kept_edits(model), model.summary.get("refit")
    if not edits or len(edits) >= _MOST_EXAMPLES or is_refit:
        if splits := _splits_of(model, source):
            edits = splits.train.edits + (splits.dev.edits if is_refit else [])
        else:
            log.warning(
                "%s is from before models recorded their training rows, and its data is not at "
                "hand. Rows that it trained on may not be recognised.",
                model.folder,
            )
    # Format 3's digests are added for any stopped run of that format that started from this model.
    seen = Seen.of(edits) | Seen(frozenset(format_3_digest(e.original, e.edited) for e in edits))
    earlier = model.config.train.init_from
    if earlier and Path(earlier).is_dir() and str(Path(earlier).absolute()) != model.folder:
        with suppress(HumorJaxError):
            for start in open_stored(earlier).models:
                stored = start.attached.get(SEEN_FILE)
                seen |= Seen.from_bytes(stored) if stored else recover_seen(start, source)
    return seen


def refitted_tables(model: StoredModel, tables: Sequence[Rows]) -> Seen:
    """The rows of any of `tables` that a model of format 2 was refitted on.

    Such a model recorded the fingerprints of its dev tables, and no digests of their rows.
    """
    known = (model.summary.get("refit") or {}).get("dev_fingerprints")
    found = [rows for rows in tables if known and rows.fingerprint() in known]
    return Seen.of(edit for rows in found for edit in rows.edits) if found else NOTHING


def folds_are_held_out(run: StoredModel) -> bool:
    """Whether the run's out-of-fold grades are all of rows that its starting model had not seen.

    In format 2, folds also scored the rows that the model of `train.init_from` had trained on.
    """
    return "rows_left_out" in run.summary["folds"] or not run.config.train.init_from


def grade_column(stored: Stored) -> str | None:
    """The column that a model of texts from before format 4 took its grades from, if it is known.

    The training file shows which, if it is still there. If the file now has several columns of
    grades, the right one is the one that gives the model's rows.
    """
    source = _recorded_source(stored)
    if source is None or not stored.models:
        return None
    model = stored.models[0]
    with suppress(HumorJaxError):
        tables = source.read_as(model.data).tables(1, "train")
        found = [name for name in TEXT_GRADES if tables and tables[0].has(name)]
        for name in found:
            columns = model.data.columns.model_copy(update={"grade": name})
            named = source.read_as(model.data.model_copy(update={"columns": columns}))
            if len(found) == 1 or _find(model, named):
                return name
    return None


def _splits_of(model: StoredModel, source: Source | None) -> Splits | None:
    if source and (splits := _find(model, source)):
        return splits
    recorded = _recorded_source(model)
    return _find(model, recorded) if recorded else None


def _find(model: StoredModel, source: Source) -> Splits | None:
    fingerprint = model.summary.get("data", {}).get("fingerprint", "")
    return find_splits(rules_of(format_of(model)), source, model.config, fingerprint)


def _recorded_source(stored: Stored) -> Source | None:
    is_there = stored.source and Path(stored.source).is_absolute() and Path(stored.source).exists()
    return open_source(stored.source) if is_there else None
