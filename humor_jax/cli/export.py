"""The `export` command."""

from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, ModelArgument


def export(
    model: ModelArgument,
    folder: Annotated[str, typer.Argument(metavar="DIR")],
    kind: Annotated[
        Literal["safetensors", "onnx", "stablehlo"] | None,
        typer.Option("--format", help="safetensors by default. An ONNX export stays one."),
    ] = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise an ONNX export, and measure that on dev.")
    ] = False,
    headlines: Annotated[
        bool, typer.Option("--headlines", help="Include the training rows, for score --explain.")
    ] = False,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Fit intervals again, on the dev rows of the data.")
    ] = False,
    data: Data = None,
) -> None:
    """Write a model as a folder that needs nothing else."""
    from humor_jax.api.exports import export_from

    export_from(
        model, folder, format=kind, int8=int8, headlines=headlines, calibrate=calibrate, data=data
    )
    print(folder)
