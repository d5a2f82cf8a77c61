"""The rows that a run reads, and the fingerprint by which it knows them again."""

import hashlib
from contextlib import suppress

from humor_jax.config.schema import Config
from humor_jax.data.sources import Source
from humor_jax.data.splits import Splits, load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.runs.folder import RunFolder
from humor_jax.runs.manifest import read_manifest


def splits_for(run: RunFolder, config: Config, source: Source) -> Splits:
    """A run that began when a folder's `validation.csv` was passed over goes on without it."""
    splits = load_splits(source, config.data)
    facts = read_manifest(run.path) if run.has_progress else {}
    recorded = (facts.get("data") or {}).get("fingerprint")
    if recorded not in (None, data_fingerprint(config, splits)):
        with suppress(HumorJaxError):
            earlier = load_splits(source.as_in_format_1(), config.data)
            return earlier if earlier.fingerprint() == recorded else splits
    return splits


def data_fingerprint(config: Config, splits: Splits) -> str:
    """Of the rows, and of any other columns that the run reads."""
    columns = [rows.features(config.features) for rows in (splits.train, splits.dev)]
    if config.loss_type.needs_judges and not config.head_type.solved:
        columns.append(splits.train.judges())
        columns += [splits.dev.judges()] if config.data.refit else []
    extra = b"".join(array.tobytes() for array in columns)
    return (
        hashlib.sha256(splits.fingerprint().encode() + extra).hexdigest()
        if extra
        else splits.fingerprint()
    )
