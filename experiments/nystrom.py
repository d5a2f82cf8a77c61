"""The peak memory of `humor-jax train fast` on ten times the task's training rows.

The rows are the real headlines with one another's edit words. Encoding them all would take two
cores an hour, so a scratch cache (14 GB) is filled with blends of the real rows' vectors, and only
the last few rows go through the encoder. The model that comes out means nothing.
"""

import csv
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.inference.cached import cache_names
from humor_jax.inference.pipeline import Pipeline
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runtime.devices import Devices

TIMES, ENCODED, DEV = 10, 512, 256


def write_rows(path, edits, grades):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "original", "edit", "meanGrade"])
        for number, (edit, grade) in enumerate(zip(edits, grades, strict=True)):
            writer.writerow([number, edit.marked, edit.replacement, grade])


def prepare(folder):
    """Write the data and the cache into `folder`, and point HUMOR_JAX_CACHE there."""
    config = load_recipe("fast")
    splits = load_splits(open_source(None), config.data)
    real = splits.train.edits
    edits = [
        edit._replace(replacement=real[place - 101 * shift].replacement)
        for shift in range(TIMES)
        for place, edit in enumerate(real)
    ]
    write_rows(folder / "train.csv", edits, np.tile(splits.train.grades.ravel(), TIMES))
    write_rows(folder / "dev.csv", splits.dev.edits[:DEV], splits.dev.grades[:DEV, 0])

    pretrained = open_pretrained(config.encoder)
    model = Siamese.of(config, pretrained.architecture)
    pipeline = Pipeline(config, pretrained, model, Devices.choose())
    name = cache_names(pretrained.fingerprint, model)[0]
    store, views = DiskStore(), pipeline.views(real)
    pipeline.cached(views, store)
    shards = [pooled for _, pooled in store.shards(name, set(views.keys()))]
    os.environ["HUMOR_JAX_CACHE"] = str(folder / "cache")
    keys, turn = pipeline.views(edits[:-ENCODED]).keys(), 0
    while keys:
        pooled = shards[turn % len(shards)][: len(keys)]
        turn += 1
        blend = 0.7 * pooled + 0.3 * np.roll(pooled, turn, axis=0)
        store.add(name, (keys[: len(blend)], blend))
        keys = keys[len(blend) :]
    return len(edits)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        rows = prepare(Path(scratch))
        command = ["train", "fast", "--data", scratch, "--out", f"{scratch}/run"]
        settings = ["--set", "kernel.widths=[1]", "--set", "train.precision=float32"]
        subprocess.run([sys.executable, "-m", "humor_jax", *command, *settings], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"{rows:,} rows: peak {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
