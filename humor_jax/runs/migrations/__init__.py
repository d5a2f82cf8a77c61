"""What earlier releases stored, and how they read and divided their rows.

- Format 1 is that of version 0.1.
- Format 2 moved checkpoints under Orbax's manager, and added checksums.
- Format 3 holds a row out by a hash of its headline. It records the precision, and the digests of
  the training rows.
- Format 4 hashes only letters and digits, and holds out rows that share a prompt together. It
  records the column of the grades, and leaves out pretrained weights that the run did not change.

A run keeps the number and the rules of the format that it began in, so that it resumes on the same
rows and folds. `runs.older_models` works out what an older model did not record.
"""

from humor_jax.runs.migrations.configs import (
    is_same_setting,
    kept_its_own_encoder,
    precision_begun,
    upgraded_config,
)
from humor_jax.runs.migrations.files import (
    RUN_FORMAT,
    checkpoint_item,
    checkpoint_record,
    format_to_write,
    has_checksums,
)
from humor_jax.runs.migrations.rows import Rules, find_splits, older_dev, older_splits, rules_of

__all__ = [
    "RUN_FORMAT",
    "Rules",
    "checkpoint_item",
    "checkpoint_record",
    "find_splits",
    "format_to_write",
    "has_checksums",
    "is_same_setting",
    "kept_its_own_encoder",
    "older_dev",
    "older_splits",
    "precision_begun",
    "rules_of",
    "upgraded_config",
]
