"""The `suggest` command."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from humor_jax.cli.options import AsJson, ModelArgument, Precision
from humor_jax.cli.score import shown_edit
from humor_jax.errors import HumorJaxError

_FILE_NAME = re.compile(r"\S+\.(txt|csv|tsv|xlsx|jsonl?|parquet|gz)", re.IGNORECASE)


def suggest(
    model: ModelArgument,
    headline: Annotated[
        str | None, typer.Argument(help="A headline. Mark a <span/> to have only that edited.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of headlines, or one on each line.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many edits to print per headline.")] = 5,
    words: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use these words, not the packaged ones.")
    ] = None,
    block: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Never use these words.")
    ] = None,
    allow_offensive: Annotated[
        bool,
        typer.Option("--allow-offensive", help="Edit any headline, with any training word."),
    ] = False,
    proposer: Annotated[
        str, typer.Option(metavar="ENCODER", help="The masked language model that judges word fit.")
    ] = "roberta-base",
    precision: Precision = "float32",
    as_json: AsJson = False,
) -> None:
    """Propose edits of a headline, and print the funniest."""
    if (headline is None) == (file is None):
        raise HumorJaxError("Give either a headline or --file FILE.")
    if headline and (os.path.isfile(headline) or _FILE_NAME.fullmatch(headline)):
        raise HumorJaxError(f"{headline} names a file. To read it, write --file {headline}.")

    from humor_jax.api.model import load
    from humor_jax.api.predictions import suggest_for_file

    options: dict[str, Any] = {
        "allow_offensive": allow_offensive,
        "proposer": proposer,
        "words": words,
        "block": block,
    }
    if headline is not None:
        found = lines = load(model, precision=precision).suggest(headline, top, **options)
    else:
        found = suggest_for_file(model, str(file), precision, top, **options)
        lines = [line for answer in found for line in answer["suggestions"]]
        for answer in found:
            if answer["refused"]:
                print(f"{answer['headline'][:80]!r}: {answer['refused']}", file=sys.stderr)
    text = "".join(f"{line['grade']:.2f}\t{shown_edit(line)}\n" for line in lines)
    sys.stdout.buffer.write((f"{json.dumps(found)}\n" if as_json else text).encode())
