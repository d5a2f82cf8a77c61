"""Arguments and output that several commands share."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

MODEL_HELP = "A run, an export, an ensemble or a Hugging Face hub id."
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
ModelsArgument = Annotated[list[str], typer.Argument(metavar="MODEL...", help=MODEL_HELP)]
RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A packaged recipe or a YAML file.")
]
Data = Annotated[
    str | None,
    typer.Option(
        metavar="SOURCE", help="The data: humicroedit, the official zip, a folder or a file."
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
Reading = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="How the graded file is read: data.columns, data.header, data.positive, data.scale "
        "or data.target.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file, whatever it holds.")]
Precision = Annotated[
    Literal["float32", "bfloat16"],
    typer.Option(help="The precision of the encoder's matrix products."),
]

# The entries of `evaluate`'s result that are not metrics, but count the rows that it left out.
_LEFT_OUT = {
    "left_out": "that the model has seen",
    "ungraded": "whose grade is empty",
    "empty_text": "whose text is empty",
    "too_long": "with too many tokens",
}


def guard_output(path: Path, force: bool, is_ours: Callable[[Path], bool]) -> None:
    """Refuse to overwrite a file, unless `force` is set or `is_ours` knows it as earlier output."""
    from humor_jax.api import arguments  # Imported here, to keep `--help` instant.

    arguments.guard_output(path, force, is_ours)


def print_metrics(metrics: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(metrics))
        return
    for name, value in metrics.items():
        if name == "training_figure":
            print("These are training figures: the model has seen these rows.")
        elif name in _LEFT_OUT:
            print(f"{name:<9} {value} rows {_LEFT_OUT[name]}")
        else:
            print(f"{name:<9} {'undefined' if value is None else f'{value:.5f}'}")
