"""The README.md of an export."""

import re

from humor_jax.config.recipes import to_yaml
from humor_jax.data.headlines import MAX_HEADLINE
from humor_jax.runs.provenance import data_used, encoder_used
from humor_jax.runs.stored import Stored, StoredEnsemble

_CARD = """\
---
library_name: humor-jax
language: en
tags: [humor, semeval-2020-task-7]
---

# Headline funniness model

Grades an edited English news headline from 0 (not funny) to 3 (funny).

```python
import humor_jax

model = humor_jax.load("path/to/this/folder")
model.score(["Senate passes <budget/> bill"], ["nap"])
```

## Recipe

{recipe}

## Data

{data}

## Metrics

On the dev rows{caveat}.

| Metric | Value |
|---|---|
{metrics}

## Limits

- It imitates the taste of whoever graded its training data. Judges disagree widely,
  so one grade says little.
- It knows English headlines with one word or name replaced, of up to {limit:,} characters.
- It does not judge whether a joke is true, fair or offensive.
"""
_CREDIT = (
    "Humicroedit (Hossain, Krumm and Gamon 2019) and FunLines (Hossain, Krumm, Sajed and Kautz "
    "2020) were written and graded by their crowd workers and players, and make up SemEval-2020 "
    "Task 7."
)


def model_card(stored: Stored) -> str:
    summary = stored.summary
    caveat = ", which also chose among its steps or settings, so new rows will score a little worse"
    if isinstance(stored, StoredEnsemble):
        weights = "".join(f"| {_cell(name)} | {w:.3f} |\n" for name, w in stored.weights.items())
        recipe = (
            f"{stored.bias:.3f} plus a weighted sum of the models in `members/`.\n\n"
            f"| Member | Weight |\n|---|---|\n{weights}"
        )
        data = "Each member's own card names its data and gives its credit."
        if summary.get("fitted_on") != "folds":
            caveat = ", cross-validated over the weights"
    else:
        settings = to_yaml(stored.config)
        fence = _fence(settings, 3)
        recipe = f"Encoder: {_code(encoder_used(stored))}\n\n{fence}yaml\n{settings}{fence}"
        data = data_used(stored) + (f" {_CREDIT}" if "humicroedit" in stored.data_kinds else "")
    if summary.get("refit"):
        caveat += ". They are from before a refit that trained on those rows too"
    metrics = [f"| {_cell(k)} | {v:.4f} |" for k, v in summary["dev"].items() if v is not None]
    return _CARD.format(
        recipe=recipe, data=data, caveat=caveat, metrics="\n".join(metrics), limit=MAX_HEADLINE
    )


def _fence(text: str, shortest: int) -> str:
    """More backticks than `text` has in a row, so that it cannot close them."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Inline code, in which no Markdown or HTML takes effect."""
    fence, line = _fence(text, 1), " ".join(text.split())
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _cell(text: str) -> str:
    # A table is split into cells before its code is read, and a backslash would undo the escape.
    return _code(re.sub(r"\\*\|", lambda _: r"\|", text))
