"""The model card: the README.md of an export, with the metadata that the hub reads."""

import re
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCardData

from humor_jax.config.schema import ANY_SCALE, HEADLINE_SCALE, DataConfig
from humor_jax.preprocessing import MAX_HEADLINE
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

These were measured on the dev rows{caveat}.

| Metric | Value |
|---|---|
{metrics}
{int8}
## Limits

- It imitates whoever graded its training data. People disagree widely about humour,
  so one prediction says little.
- It was made for {reads}.
- It predicts only the target named above, and does not check that a joke is true or harmless.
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

This is an int8 copy, and the metrics above are from before it was quantised. Both forms then
graded {edits:,} dev examples that the model had not trained on:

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
# The id and the name of each kind of data in the card's metadata. Only the first is a hub data set.
_DATASETS = {
    "humicroedit": ("SemEvalWorkshop/humicroedit", "SemEval-2020 Task 7"),
    "sample": ("humor-jax-sample", "The model-labelled sample of humor-jax"),
    "own": ("custom", "The author's own data"),
}


def model_card(stored: Stored, has_script: bool = False) -> str:
    """The card's text. `has_script` says that the export is an ONNX one, which has a score.py."""
    summary = stored.summary
    caveat = (
        ". Its checkpoint or settings were chosen on those rows, so new rows will do a bit worse"
    )
    if isinstance(stored, StoredEnsemble):
        weights = "".join(f"| {_cell(name)} | {w:.3f} |\n" for name, w in stored.weights.items())
        recipe = (
            f"{stored.bias:.3f} plus a weighted sum of the models in `members/`.\n\n"
            f"| Member | Weight |\n|---|---|\n{weights}"
        )
        data = "Each member's own card names its data and gives its credit."
        if summary.get("fitted_on") != "folds":
            caveat = ", with the members' weights cross-validated"
    else:
        settings = yaml.safe_dump(_settings_used(stored), sort_keys=False, allow_unicode=True)
        fence = _fence(settings, 3)
        recipe = f"Encoder: {_code(encoder_used(stored))}\n\n{fence}yaml\n{settings}{fence}"
        data = data_used(stored)
        if "humicroedit" in stored.data_kinds:
            data += f" {_CREDIT}" + (
                "" if used_funlines(stored) is False else f" {_FUNLINES_CREDIT}"
            )
        if stored.config.distill.teacher:
            data += f"\n\n{_distilled(stored)}"
    if _validated_on_teacher(stored):
        caveat = (
            " that were held back from training. They show how well the model agrees with its "
            "teacher, and not with people"
        )
    if summary.get("refit"):
        caveat += ". They are from before a refit that trained on those rows too"
    metrics = [f"| {_cell(k)} | {v:.4f} |" for k, v in summary["dev"].items() if v is not None]
    int8, wording = summary.get("int8"), _about_the_input(stored.data)
    return _CARD.format(
        metadata=_metadata(stored, has_script).to_yaml(),
        title=_title(stored.data),
        purpose=_purpose(stored.data),
        **wording,
        script=_SCRIPT.format(**wording) if has_script else "",
        recipe=recipe,
        data=data,
        caveat=caveat,
        metrics="\n".join(metrics),
        int8="" if int8 is None else _quantised(int8) if int8 else _INT8_MEMBER,
    )


def _purpose(data: DataConfig) -> str:
    """One sentence that says what the model predicts.

    It speaks of funniness only for the SemEval task's grades. A user's own column may measure
    something else, such as offence.
    """
    what = "a text" if data.whole_texts else "an edited English news headline"
    if data.target == "preference":
        return (
            f"Gives {what} a score that only ranks it: of two, its training data would have "
            "chosen the one with the higher score."
        )
    column = data.columns.grade
    in_column = f" in the column {_code(column)} of its training data" if column else ""
    if data.target == "label":
        label = _code(data.positive) if data.positive else "1"
        return f"Predicts the probability that {what} would have the label {label}{in_column}."
    if not (column or data.whole_texts) and data.bounds == HEADLINE_SCALE:
        return f"Grades {what} from 0 (not funny) to 3 (funny)."
    scale = "" if data.bounds == ANY_SCALE else ", from {:g} to {:g}".format(*data.bounds)
    return (
        f"Predicts the rating that {what} would have{in_column or ' in its training data'}{scale}."
    )


def _title(data: DataConfig) -> str:
    kind = {"label": "classifier", "preference": "ranking model"}.get(data.target or "")
    return f"{'Text' if data.whole_texts else 'Edited headline'} {kind or 'rating model'}"


def _about_the_input(data: DataConfig) -> dict[str, str]:
    """The parts of a card that depend on whether the model reads whole texts or edits."""
    names = data.columns
    if not data.whole_texts:
        return {
            "example": '["Senate passes <budget/> bill"], ["nap"]',
            "columns": f"the columns {_code(names.original or 'original')} "
            f"(`Senate passes <budget/> bill`) and {_code(names.edit or 'edit')} (`nap`)",
            "reads": "English headlines with one word or name replaced, of up to "
            f"{MAX_HEADLINE:,} characters",
        }
    example = '["I used to be a banker, but I lost interest."]'
    columns = f"the column {_code(names.text or 'text')}"
    if data.prompts or names.prompt:
        example += ', prompts=["Tell me a joke about work."]'
        columns += f", and each text's prompt in {_code(names.prompt or 'prompt')}"
    longer = "A text that is too long for its encoder is refused"
    if data.max_tokens:
        longer = f"Of a long text it reads at most the last {data.max_tokens:,} tokens"
    return {
        "example": example,
        "columns": columns,
        "reads": f"texts like those of its training data. {longer}",
    }


def _distilled(student: StoredModel) -> str:
    """The paragraph that names a student's teacher.

    An unfinished run's summary has no `distill` entry, so its paragraph gives fewer details.
    """
    settings, facts = student.config.distill, student.summary.get("distill", {})
    encoders = ", ".join(map(_code, facts.get("teacher_encoders", ())))
    text = f"This model was distilled from the model {_code(str(settings.teacher))}"
    text += f", which is built on {encoders}. " if encoders else ". "
    text += "It learned that model's grades, which are not people's, for the rows above"
    text += f" and for {facts['extra_rows']:,} more." if facts.get("extra_rows") else "."
    if settings.judges:
        text += (
            f" In the rows above, the judges' grade made up {settings.judges:.0%} of the target."
        )
    return text


def _validated_on_teacher(stored: Stored) -> bool:
    return stored.summary.get("distill", {}).get("validated_on") == "teacher"


def _quantised(figures: dict[str, Any]) -> str:
    name = next(key for key in figures if f"{key}_before" in figures)
    before, after = figures[f"{name}_before"], figures[name]
    return _INT8.format(**figures, name=name.replace("rmse", "RMSE"), before=before, after=after)


def _metadata(stored: Stored, is_onnx: bool) -> ModelCardData:
    datasets = [names for kind, names in _DATASETS.items() if kind in stored.data_kinds]
    encoders = list(dict.fromkeys(filter(None, map(hub_id, stored.models))))
    # The hub presents these as results of the exported weights, so figures from before a refit or
    # from before quantising are left out, and so is a student's agreement with its teacher.
    summary = stored.summary
    has_own_dev = not (summary.get("refit") or _validated_on_teacher(stored))
    own = summary.get("int8", summary["dev"] if has_own_dev else {})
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
        language=None if stored.data.whole_texts else "en",  # Texts may be in any language.
        tags=[
            "humor",
            *([] if stored.data.whole_texts else ["semeval-2020-task-7"]),
            *(["onnx"] if is_onnx else []),
        ],
        base_model=encoders[0] if len(encoders) == 1 else encoders or None,
        datasets=[dataset for dataset, _ in datasets] or None,
        model_name=_title(stored.data) if results else None,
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
    """A run of backticks that is longer than any in `text`, so that `text` cannot close it."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """A user's text as inline code, in which no Markdown or HTML takes effect."""
    fence, line = _fence(text, 1), " ".join(text.split())
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _cell(text: str) -> str:
    """A user's text as inline code in a table's cell."""
    # Markdown splits a row at each `|` even inside code, so those are escaped. Any backslashes
    # before one are dropped, since they would cancel the escape.
    return _code(re.sub(r"\\*\|", lambda _: r"\|", text))
