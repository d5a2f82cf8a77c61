"""The `export` command."""

from typing import Annotated, Literal

import typer

from humor_jax.cli.options import (
    ModelArgument,
    open_model,
)


def export(
    model: ModelArgument,
    folder: Annotated[str, typer.Argument(metavar="DIR")],
    kind: Annotated[Literal["safetensors", "stablehlo"], typer.Option("--format")] = "safetensors",
) -> None:
    """Write a model as a folder that needs nothing else."""
    from humor_jax.export.folder import export as write_export
    from humor_jax.files import require_vacant

    require_vacant(folder)
    write_export(open_model(model), folder, kind)
    print(folder)
