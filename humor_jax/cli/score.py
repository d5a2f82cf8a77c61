"""The `score` command."""

import json
import sys
from typing import Annotated, Any

import typer

from humor_jax.cli.options import AsJson, ModelArgument, Precision


def score(
    model: ModelArgument,
    headline: Annotated[str, typer.Argument(help='"Senate passes <budget/> bill", or a text.')],
    edits: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[EDIT...]",
            help="Words; whole headlines, for an unmarked one; or more texts.",
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each word's effect, and similar training edits.")
    ] = False,
    allow_offensive: Annotated[
        bool, typer.Option("--allow-offensive", help="Let --explain show any training edit.")
    ] = False,
    precision: Precision = "float32",
    as_json: AsJson = False,
) -> None:
    """Print a grade for each edit of one headline, or for each text, and how sure it is."""
    from humor_jax.api.model import load

    loaded = load(model, precision=precision)
    shown = "text" if loaded.whole_texts else "edit"
    given = ([headline, *(edits or [])], None) if loaded.whole_texts else (headline, edits or None)
    if explain:
        lines = loaded.explain(*given, allow_offensive=allow_offensive)
    else:
        lines = loaded.describe(*given)
    if as_json:
        print(json.dumps(lines))
        return
    for line in lines:
        text = f"{line['grade']:.6f}\t{line[shown]}\n" + (_explained(line) if explain else "")
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    for line in lines:
        if not explain and line["low"] is not None:
            print(f"{line[shown][:60]}: {_certainty(line)}", file=sys.stderr)


def _certainty(line: dict[str, Any]) -> str:
    rank = f"; above {line['percentile']}% of the training edits" * (line["percentile"] is not None)
    return f"80% interval {line['low']:.2f} to {line['high']:.2f}{rank}"


def _explained(line: dict[str, Any]) -> str:
    parts = [] if line["low"] is None else [_certainty(line)]
    parts += ["What each word adds:", *(f"  {w['effect']:+.2f} {w['word']}" for w in line["words"])]
    if line["nearest"] is None:
        parts += ["This model holds no training edits. Its run, or `export --headlines`, does."]
    elif line["nearest"]:
        parts += ["Nearest training edits, with their judges' grades:"]
        parts += [f"  {other['grade']:.2f} {shown_edit(other)}" for other in line["nearest"]]
    return "".join(f"  {part}\n" for part in parts)


def shown_edit(line: dict[str, Any]) -> str:
    from humor_jax.data.headlines import SPAN

    if "text" in line:
        return line["text"]
    return SPAN.sub(lambda span: f"[{span[1]} -> {line['edit']}]", line["original"], count=1)
