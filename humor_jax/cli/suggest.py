"""The `suggest` command."""

import json
from typing import Annotated

import typer

from humor_jax.cli.options import AsJson, ModelArgument, Precision, print_whole
from humor_jax.cli.score import shown_edit


def suggest(
    model: ModelArgument,
    headline: Annotated[str, typer.Argument(help="Plain, or with the <place/> marked.")],
    top: Annotated[int, typer.Option(min=1, help="How many edits to print.")] = 5,
    allow_offensive: Annotated[
        bool, typer.Option("--allow-offensive", help="Do not filter sexual and violent words.")
    ] = False,
    proposer: Annotated[
        str, typer.Option(metavar="ENCODER", help="The masked language model that fits words in.")
    ] = "roberta-base",
    precision: Precision = "float32",
    as_json: AsJson = False,
) -> None:
    """Propose edits of a headline, and print the funniest."""
    from humor_jax.api.model import load

    loaded = load(model, precision=precision)
    found = loaded.suggest(headline, top, allow_offensive=allow_offensive, proposer=proposer)
    text = "".join(f"{line['grade']:.2f}\t{shown_edit(line)}\n" for line in found)
    print_whole((f"{json.dumps(found)}\n" if as_json else text).encode())
