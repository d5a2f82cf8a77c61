"""Arguments and output that several commands share."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from humor_jax.errors import HumorJaxError

if TYPE_CHECKING:
    from humor_jax.data.sources import Source
    from humor_jax.runs.stored import Stored

MODEL_HELP = "A run, an export, an ensemble or a Hugging Face hub id."
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
ModelsArgument = Annotated[list[str], typer.Argument(metavar="MODEL...", help=MODEL_HELP)]
RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A packaged recipe or a YAML file.")
]
Data = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="humicroedit, the official zip, a folder or a file."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output whatever it holds.")]
Split = Annotated[Literal["dev", "test"], typer.Option(help="Which split of the data.")]
Precision = Annotated[
    Literal["float32", "bfloat16"], typer.Option(help="Of the encoder's matrix products.")
]


def open_model(path: str) -> "Stored":
    from humor_jax.runs.stored import open_stored
    from humor_jax.runtime import host

    host.prepare()
    return open_stored(path)


def source_for(stored: "Stored", data: str | None) -> "Source":
    from humor_jax.api import recorded_data

    return recorded_data.source_for(stored, data)


def guard_output(path: Path, force: bool, is_ours: Callable[[Path], bool]) -> None:
    """An earlier output of the same kind is replaced. Anything else needs --force."""
    from humor_jax.files import local_path

    path = local_path(path)
    if path.is_dir():
        raise HumorJaxError(f"{path} is a folder; name a file.")
    if path.exists() and not path.is_file():
        raise HumorJaxError(f"{path} is not a regular file.")
    if path.exists() and path.stat().st_size and not force and not is_ours(path):
        raise HumorJaxError(f"{path} exists and holds something else. Pass --force to replace it.")


def print_whole(content: bytes) -> None:
    """A write to a disk that fills up is cut short in silence. Only the next one raises."""
    stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    rest = memoryview(content)
    while rest:
        rest = rest[stream.write(rest) :]


def print_metrics(metrics: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(metrics))
        return
    for name, value in metrics.items():
        print(f"{name:<10}{'undefined' if value is None else f'{value:.5f}'}")
