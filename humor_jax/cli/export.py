"""The `export` command."""

from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, ModelArgument


def export(
    model: ModelArgument,
    folder: Annotated[str, typer.Argument(metavar="DIR")],
    kind: Annotated[
        Literal["safetensors", "onnx", "stablehlo"] | None,
        typer.Option(
            "--format", help="The default is safetensors, or onnx if MODEL is an ONNX export."
        ),
    ] = None,
    int8: Annotated[
        bool,
        typer.Option(
            "--int8", help="Store an ONNX export in 8 bits, if its dev error stays nearly the same."
        ),
    ] = False,
    headlines: Annotated[
        bool,
        typer.Option(
            "--headlines",
            help="Include the text of the training rows, which score --explain shows.",
        ),
    ] = False,
    calibrate: Annotated[
        bool,
        typer.Option(
            "--calibrate", help="Fit the prediction intervals again, on unseen rows of --data."
        ),
    ] = False,
    data: Data = None,
) -> None:
    """Write a model to a folder that works without its run, its data or the network."""
    from humor_jax.api.exports import export_from

    export_from(
        model, folder, format=kind, int8=int8, headlines=headlines, calibrate=calibrate, data=data
    )
    print(folder)
