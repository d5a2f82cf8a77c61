"""Measure how each training option changes dev RMSE, in a fine-tune that is cheap to repeat.

    python -m experiments.accuracy.options --out runs/options

Every run has the same seed, so it starts from the same head and sees the rows in the same order.
"""

import argparse
from pathlib import Path

from experiments import RESULTS
from experiments.accuracy import record_sweep
from humor_jax.config.recipes import load_recipe
from humor_jax.runtime.allocator import restart_with_huge_pages
from humor_jax.stages.recipe import train_recipe

TABLE = RESULTS / "options.csv"
SHARED = {
    "data.funlines": True,
    "encoder.name": "all-MiniLM-L6-v2",
    "encoder.dropout": 0,
    "train.epochs": 2,
    "train.learning_rate": 1e-4,
    "train.warmup": 0.06,
    "train.validations_per_epoch": 2,
    "train.precision": "bfloat16",
    "train.source_offset": True,
}
CHANGES: list[dict[str, object]] = [
    {},
    {"train.source_offset": False},
    {"train.top_layers": 3},
    {"train.layer_decay": 0.8},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="where the runs are kept")
    out = parser.parse_args().out
    rows = []
    for change in CHANGES:
        name = ",".join(f"{key}={value}".lower() for key, value in change.items()) or "reference"
        recipe = load_recipe("duluth-roberta-edit", SHARED | change)
        summary = train_recipe(recipe, None, out / name)
        rows.append(
            {
                "change": name,
                "dev_rmse": round(summary["dev"]["rmse"], 4),
                "wall_seconds": round(summary["wall_seconds"]),
                "hardware": summary["hardware"],
            }
        )
        print(rows[-1], flush=True)
    record_sweep.write(TABLE, list(rows[0]), rows)


if __name__ == "__main__":
    restart_with_huge_pages()
    main()
