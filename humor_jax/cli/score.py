"""The `score` command."""

import json
import sys
from typing import Annotated, Any

import typer

from humor_jax.cli.options import AsJson, ModelArgument, Precision
from humor_jax.preprocessing import SPAN


def score(
    model: ModelArgument,
    headline: Annotated[
        str, typer.Argument(help='A headline, such as "Senate passes <budget/> bill", or a text.')
    ],
    edits: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[EDIT...]",
            help="Replacements for the marked span, whole edited headlines, or more texts.",
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The prompt that a model of texts reads before each."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each word's effect, and similar training rows.")
    ] = False,
    allow_offensive: Annotated[
        bool, typer.Option("--allow-offensive", help="Let --explain show any training row.")
    ] = False,
    precision: Precision = "float32",
    as_json: AsJson = False,
) -> None:
    """Print a grade for each edit of one headline, or for each text, and how sure it is."""
    from humor_jax.api.model import load

    loaded = load(model, precision=precision)
    noun = "text" if loaded.whole_texts else "edit"
    given = ([headline, *(edits or [])], None) if loaded.whole_texts else (headline, edits or None)
    if explain:
        lines = loaded.explain(*given, prompts=prompt, allow_offensive=allow_offensive)
    else:
        lines = loaded.describe(*given, prompts=prompt)
    if as_json:
        print(json.dumps(lines))
        return
    for line in lines:
        details = _explained(line, noun) if explain else ""
        sys.stdout.buffer.write(f"{line['grade']:.6f}\t{line[noun]}\n{details}".encode())
    sys.stdout.flush()
    for line in lines:
        if not explain and line["low"] is not None:
            print(f"{line[noun][:60]}: {_certainty(line, noun)}", file=sys.stderr)


def _certainty(line: dict[str, Any], noun: str) -> str:
    interval = f"80% interval {line['low']:.2f} to {line['high']:.2f}"
    if line["percentile"] is None:
        return interval
    return f"{interval}; above {line['percentile']}% of the training {noun}s"


def _explained(line: dict[str, Any], noun: str) -> str:
    parts = [] if line["low"] is None else [_certainty(line, noun)]
    parts += ["What each word adds:", *(f"  {w['effect']:+.2f} {w['word']}" for w in line["words"])]
    if line["nearest"] is None:
        parts += [f"This model holds no training {noun}s. Use its run, or `export --headlines`."]
    elif line["nearest"]:
        parts += [f"Nearest training {noun}s, with their grades:"]
        parts += [f"  {other['grade']:.2f} {shown_edit(other)}" for other in line["nearest"]]
    return "".join(f"  {part}\n" for part in parts)


def shown_edit(line: dict[str, Any]) -> str:
    """Write an edit as `Senate passes [budget -> nap] bill`, and a text as it is."""
    if "text" in line:
        return line["text"]
    return SPAN.sub(lambda span: f"[{span[1]} -> {line['edit']}]", line["original"], count=1)
