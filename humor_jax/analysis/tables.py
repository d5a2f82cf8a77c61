"""Markdown tables, and escaping users' text for Markdown and LaTeX."""

import html
import re
from collections.abc import Sequence

# An underscore inside a word, as in learning_rate, is never emphasis.
_MARKUP = re.compile(r"[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_LATEX_NAMES = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde"}
_LATEX_NAMES |= {"<": "less", ">": "greater", "|": "bar"}
_LATEX = {
    **{ord(char): f"\\{char}" for char in "#$%&_{}"},
    # Braces stop a preceding \\ from taking [ or * as its option, and ` from forming a ligature.
    **{ord(char): f"{{{char}}}" for char in "[]*`"},
    # Commands by name give the right character whichever font encoding the document uses.
    **{ord(char): f"\\text{name}{{}}" for char, name in _LATEX_NAMES.items()},
    ord('"'): r"\symbol{34}",
}


def latex(text: str) -> str:
    """Return LaTeX that shows a user's text as it was typed, on one line."""
    return _CONTROL.sub(" ", text).translate(_LATEX).replace("--", "-{}-")


def literal(text: str) -> str:
    """Return Markdown that shows a user's text as it was typed, on one line."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", _CONTROL.sub(" ", text)), quote=False)


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table whose columns also line up in a terminal.

    The cells are Markdown, so pass any user's text through `literal` first.
    """
    cells = [
        [_CONTROL.sub(" ", cell).replace("|", r"\|") for cell in row] for row in (headings, *rows)
    ]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)
