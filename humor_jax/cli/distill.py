"""The `distill` command."""

import sys
from typing import Annotated

import typer

from humor_jax.cli.options import MODEL_HELP, Data, Overrides


def distill(
    teacher: Annotated[str, typer.Argument(metavar="TEACHER", help=MODEL_HELP)],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder of the student's run.")],
    recipe: Annotated[
        str, typer.Option(metavar="RECIPE", help="The student: any recipe trained by gradient.")
    ] = "tiny",
    rows: Annotated[
        int | None,
        typer.Option(min=0, help="How many edits to invent, or texts to read. [default: 50000]"),
    ] = None,
    texts: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Unlabelled texts for a teacher of whole texts to grade."
        ),
    ] = None,
    data: Data = None,
    overrides: Overrides = None,
) -> None:
    """Train a small model on another model's grades, or resume that, and compare the two."""
    from humor_jax.api import distillation
    from humor_jax.config.recipes import parse_overrides

    settings = parse_overrides(overrides or [])
    summary = distillation.distill(teacher, out, recipe, rows, texts, data, settings)
    print(f"The student is in {out}.", file=sys.stderr)
    measured = distillation.compare(teacher, out, data)
    print(f"{'':<9}{'dev ' + measured['student'].metric:>14}{'MB':>10}{'rows/s':>10}")
    for name, (_, dev, megabytes, rate) in measured.items():
        figure = "not measured" if dev is None else f"{dev:.4f}"
        print(f"{name:<9}{figure:>14}{megabytes:>10,.1f}{rate:>10,.1f}")
    if summary["distill"]["validated_on"] == "teacher":
        print(
            "The teacher trained on dev, so dev can measure neither model. On held-back rows, the "
            f"student's RMSE from the teacher's grades is {summary['dev']['rmse']:.4f}."
        )
