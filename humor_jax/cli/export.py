"""The `export` command."""

from typing import Annotated, Literal

import typer

from humor_jax.cli.options import Data, ModelArgument, open_model, source_for
from humor_jax.errors import HumorJaxError


def export(
    model: ModelArgument,
    folder: Annotated[str, typer.Argument(metavar="DIR")],
    kind: Annotated[Literal["safetensors", "stablehlo"], typer.Option("--format")] = "safetensors",
    headlines: Annotated[
        bool, typer.Option("--headlines", help="Include the training rows, for score --explain.")
    ] = False,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Fit intervals again, on the dev rows of the data.")
    ] = False,
    data: Data = None,
) -> None:
    """Write a model as a folder that needs nothing else."""
    from humor_jax.config.schema import DataConfig
    from humor_jax.data.splits import load_splits
    from humor_jax.export.folder import export as write_export
    from humor_jax.files import require_vacant
    from humor_jax.inference.details import calibrated

    require_vacant(folder)
    if data and not calibrate:
        raise HumorJaxError("--data is read only with --calibrate.")
    stored = open_model(model)
    if calibrate:
        settings = stored.models[0].config.data if stored.models else DataConfig()
        stored = calibrated(stored, load_splits(source_for(stored, data), settings))
    write_export(stored, folder, kind, headlines)
    print(folder)
