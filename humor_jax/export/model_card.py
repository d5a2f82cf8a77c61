"""The README.md of an export."""

import re
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCardData

from humor_jax.config.schema import ANY_SCALE, DataConfig
from humor_jax.data.headlines import MAX_HEADLINE
from humor_jax.runs.provenance import data_used, encoder_used, hub_id, used_funlines
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel

_CARD = """\
---
{metadata}
---

# {title}

{purpose}

{script}```python
import humor_jax

model = humor_jax.load("path/to/this/folder")  # Or its id on the hub.
model.score({example})
```

transformers' `pipeline` and `AutoModelForSequenceClassification` do not know this model's head.
If they load it at all, they add a random one, and its answers mean nothing.

## Recipe

{recipe}

## Data

{data}

## Metrics

On the dev rows{caveat}.

| Metric | Value |
|---|---|
{metrics}
{int8}
## Limits

- It imitates the taste of whoever graded its training data. Judges disagree widely,
  so one grade says little.
- It knows {known}.
- It does not judge whether a joke is true, fair or offensive.
"""
_SCRIPT = """\
```sh
pip install onnxruntime tokenizers numpy
python score.py FILE.csv
```

That prints `id,pred` for a file with {columns}.
With humor-jax installed, this works too:

"""
_INT8 = """
## Quantisation

This is an int8 copy, and the metrics above are from before it was quantised. On {edits:,} dev
edits that the model had not trained on:

| {name} in float32 | {name} in int8 | Largest change of a grade |
|---|---|---|
| {before:.4f} | {after:.4f} | {largest_change:.4f} |
"""
_INT8_MEMBER = """
## Quantisation

This is an int8 copy, and the metrics above are from before it was quantised. It was measured
only as part of an ensemble.
"""
_CREDIT = (
    "The task's Humicroedit (Hossain, Krumm and Gamon 2019) was written and graded by crowd "
    "workers."
)
_FUNLINES_CREDIT = (
    "Its FunLines (Hossain, Krumm, Sajed and Kautz 2020) was written and graded by players of a "
    "game."
)
# For each kind of data, its id in the card's metadata and its name. Only the first is on the hub.
_DATASETS = {
    "humicroedit": ("SemEvalWorkshop/humicroedit", "SemEval-2020 Task 7"),
    "sample": ("humor-jax-sample", "The model-labelled sample of humor-jax"),
    "own": ("custom", "The author's own data"),
}


def model_card(stored: Stored, has_script: bool = False) -> str:
    """`has_script` says that the folder is an ONNX export, with its score.py."""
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
        settings = yaml.safe_dump(_settings_used(stored), sort_keys=False, allow_unicode=True)
        fence = _fence(settings, 3)
        recipe = f"Encoder: {_code(encoder_used(stored))}\n\n{fence}yaml\n{settings}{fence}"
        data = data_used(stored)
        if "humicroedit" in stored.data_kinds:
            data += f" {_CREDIT}" + (
                "" if used_funlines(stored) is False else f" {_FUNLINES_CREDIT}"
            )
    if summary.get("refit"):
        caveat += ". They are from before a refit that trained on those rows too"
    metrics = [f"| {_cell(k)} | {v:.4f} |" for k, v in summary["dev"].items() if v is not None]
    int8, wording = summary.get("int8"), _wording(stored.data)
    return _CARD.format(
        metadata=_metadata(stored, has_script).to_yaml(),
        **wording,
        script=_SCRIPT.format(**wording) if has_script else "",
        recipe=recipe,
        data=data,
        caveat=caveat,
        metrics="\n".join(metrics),
        int8="" if int8 is None else _quantised(int8) if int8 else _INT8_MEMBER,
    )


def _wording(data: DataConfig) -> dict[str, str]:
    """The parts of a card that depend on what the model grades."""
    names, what = data.columns, "a text" if data.whole_texts else "an edited English news headline"
    if data.target == "label":
        purpose = f"Gives the probability that {what} has the label 1."
    elif data.target == "preference":
        purpose = f"Gives {what} a score, which only ranks: the higher is the funnier."
    elif data.bounds == ANY_SCALE:
        purpose = f"Grades {what} on the scale of its training data."
    else:
        purpose = "Grades {} from {:g} (not funny) to {:g} (funny).".format(what, *data.bounds)
    if data.whole_texts:
        return {
            "title": "Text funniness model",
            "purpose": purpose,
            "example": '["I used to be a banker, but I lost interest."]',
            "columns": f"the column {_code(names.text or 'text')}",
            "known": "texts like those of its training data, as long as its encoder allows",
        }
    return {
        "title": "Headline funniness model",
        "purpose": purpose,
        "example": '["Senate passes <budget/> bill"], ["nap"]',
        "columns": f"the columns {_code(names.original or 'original')} "
        f"(`Senate passes <budget/> bill`) and {_code(names.edit or 'edit')} (`nap`)",
        "known": "English headlines with one word or name replaced, of up to "
        f"{MAX_HEADLINE:,} characters",
    }


def _quantised(figures: dict[str, Any]) -> str:
    name = next(key for key in figures if f"{key}_before" in figures)
    before, after = figures[f"{name}_before"], figures[name]
    return _INT8.format(**figures, name=name.replace("rmse", "RMSE"), before=before, after=after)


def _metadata(stored: Stored, is_onnx: bool) -> ModelCardData:
    datasets = [names for kind, names in _DATASETS.items() if kind in stored.data_kinds]
    encoders = list(dict.fromkeys(filter(None, map(hub_id, stored.models))))
    # The hub shows these as this very model's, so they cannot be from before a refit or int8.
    summary = stored.summary
    own = summary.get("int8", {} if summary.get("refit") else summary["dev"])
    results = [
        EvalResult(
            task_type="text-classification",
            dataset_type=datasets[0][0],
            dataset_name=datasets[0][1],
            dataset_split="validation",
            metric_type=metric,
            metric_value=round(own[metric], 4),
        )
        for metric in ("rmse", "spearman", "pearson", "accuracy", "f1")
        if own.get(metric) is not None and len(datasets) == 1
    ]
    return ModelCardData(
        library_name="humor-jax",
        pipeline_tag="text-classification",
        language="en",
        tags=[
            "humor",
            *([] if stored.data.whole_texts else ["semeval-2020-task-7"]),
            *(["onnx"] if is_onnx else []),
        ],
        base_model=encoders[0] if len(encoders) == 1 else encoders or None,
        datasets=[dataset for dataset, _ in datasets] or None,
        model_name=_wording(stored.data)["title"] if results else None,
        eval_results=results or None,
        inference=False,  # The hub's widget would run transformers' pipeline.
    )


def _settings_used(stored: StoredModel) -> dict[str, Any]:
    """The config, without the keys that had no effect or are not known to have had one."""
    config = stored.config
    used = config.model_dump(mode="json")
    for name in [name for name in used if isinstance(used[name], dict)]:
        used[name] = {k: v for k, v in used[name].items() if not config.why_ignored(f"{name}.{k}")}
    used["data"]["columns"] = config.data.columns.model_dump(exclude_none=True)
    if used_funlines(stored) is None:
        del used["data"]["funlines"]
    return {name: section for name, section in used.items() if section}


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
