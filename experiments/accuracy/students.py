"""Measure how a student's dev RMSE depends on its teacher, its rows and its own settings.

    humor-jax train fast
    humor-jax train fast-large --set data.funlines=true --out runs/fast-large-funlines
    humor-jax export runs/fast-large-funlines runs/fast-large-funlines-int8 --format onnx --int8
    python -m experiments.accuracy.students runs

Each student is the recipe `tiny`, with the same seed. Finished students are not trained again.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import humor_jax
from experiments import RESULTS
from experiments.accuracy import record_sweep
from humor_jax.analysis.tables import markdown
from humor_jax.runtime.allocator import restart_with_huge_pages

TABLE = RESULTS / "students.csv"


class Trial(NamedTuple):
    teacher: str = "fast-large-funlines"
    funlines: bool = False
    rows: int = 0
    judges: float = 0
    layers: int = 6
    learning_rate: float = 1e-4


TRIALS = {
    "reference": Trial(),
    "smaller-teacher": Trial(teacher="fast"),
    "with-judges": Trial(judges=0.3),
    "twelve-layers": Trial(layers=12),
    "higher-learning-rate": Trial(learning_rate=2e-4),
    "invented": Trial("fast-large-funlines-int8", funlines=True, rows=50_000, learning_rate=2e-4),
}


def train(runs, name):
    """Train one student, or open it if it has finished, and return its line of the table."""
    trial = TRIALS[name]
    overrides = {
        "data.funlines": trial.funlines,
        "distill.judges": trial.judges,
        "encoder.name": f"sentence-transformers/all-MiniLM-L{trial.layers}-v2",
        "train.learning_rate": trial.learning_rate,
    }
    teacher = humor_jax.load(runs / trial.teacher)
    summary = teacher.distill(
        runs / "students" / name, rows=trial.rows, overrides=overrides
    ).summary
    return trial._asdict() | {
        "real_rows": summary["data"]["train_rows"],
        "dev_rmse": round(summary["dev"]["rmse"], 4),
    }


def table():
    rows = [
        [
            f"`{line['teacher']}`",
            *(f"{int(line[column]):,}" for column in ("real_rows", "rows")),
            *(line[column] for column in ("judges", "layers", "learning_rate")),
            f"{float(line['dev_rmse']):.4f}",
        ]
        for line in record_sweep.read(TABLE)
    ]
    settings = ["Teacher", "Real rows", "Invented rows", "Judges' share", "Layers", "Learning rate"]
    return markdown([*settings, "Dev RMSE"], rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path, help="the folder of the teachers; students go there too")
    runs = parser.parse_args().runs.resolve()
    lines = [train(runs, name) for name in TRIALS]
    record_sweep.write(TABLE, list(lines[0]), lines)


if __name__ == "__main__":
    restart_with_huge_pages()
    main()
