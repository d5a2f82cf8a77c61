"""Completing a recipe from what its training rows hold: ratings, labels or preferences."""

from typing import Any

from humor_jax.config.recipes import changed
from humor_jax.config.schema import HEADLINE_SCALE, Config
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError
from humor_jax.runs.migrations import RUN_FORMAT
from humor_jax.runs.readings import is_on_scale_of
from humor_jax.runs.stored import StoredModel

_UNSTANDARDISED = (0.0, 1.0)  # The default `loss.centre` and `loss.spread`.


def for_rows(
    config: Config, train: Rows, began_in: int = RUN_FORMAT, start: StoredModel | None = None
) -> Config:
    """Return the config that the run trains with and stores.

    It records what the rows hold, and replaces the default loss with the one that suits labels or
    preferences. A run that began in an earlier format gets only the keys that the format had.
    `start` is the model of `train.init_from`.
    """
    _require_fit(config, train)
    data, keys = train.settled(config.data), dict[str, Any]()
    if data.target:
        keys = {"data.target": data.target, "data.whole_texts": data.whole_texts}
        if began_in >= 4:
            keys |= {"data.columns.grade": data.columns.grade, "data.prompts": data.prompts}
    loss = "mse" if config.head_type.solved else config.train.loss
    if data.target == "label" and loss == "mse":
        keys["train.loss"] = "logistic"
    elif data.target == "preference" and loss in ("mse", "pairwise") and not config.distill.teacher:
        keys |= {"train.loss": "pairwise", "loss.mse_weight": 0}
    config = changed(config, keys, train.name) if keys else config

    given = _standardisation(config)
    if began_in < 4 or given is None or config.head_type.solved:
        return config
    if start is None and given != _UNSTANDARDISED:  # The user chose them.
        return config
    centre, spread = wanted = _wanted_standardisation(train, start)
    keys = {"loss.centre": centre, "loss.spread": spread}
    return config if wanted == given else changed(config, keys, train.name)


def _require_fit(config: Config, train: Rows) -> None:
    """Refuse a setting that describes another kind of row than the training file has."""
    asked = config.data
    for_texts = {
        "data.whole_texts": asked.whole_texts,
        "data.columns.prompt": asked.columns.prompt,
        "data.max_tokens": asked.max_tokens,
    }
    for key, value in for_texts.items():
        if value and not train.whole_texts:
            raise HumorJaxError(f"{key} is set, but {train.name} holds edited headlines.")
    if asked.positive and train.subtask == 2:
        raise HumorJaxError(f"data.positive is set, but {train.name} holds pairs, not labels.")
    if asked.positive and not train.grades.any():
        raise HumorJaxError(
            f"data.positive is {asked.positive}, but no row of {train.name} has it."
        )
    is_single_preference = train.target == "preference" and train.subtask == 1
    if is_single_preference or asked.target not in (None, train.target):
        held = "preferences" if train.subtask == 2 else "no pairs"
        raise HumorJaxError(f"data.target is {asked.target}, but {train.name} holds {held}.")


def _standardisation(config: Config) -> tuple[float, float] | None:
    """The loss's centre and spread, or None if it has none."""
    loss = config.loss.model_dump()
    return (loss["centre"], loss["spread"]) if "centre" in loss else None


def _wanted_standardisation(train: Rows, start: StoredModel | None) -> tuple[float, float]:
    """The mean and the standard deviation of the ratings, so that any scale trains equally well.

    The task's own ratings are left as they are, as in the papers. A starting model that grades on
    the same scale keeps its own values, because its head's outputs depend on them.
    """
    if start and is_on_scale_of(start, train):
        return _standardisation(start.config) or _UNSTANDARDISED
    if train.target != "rating" or (not train.whole_texts and train.scale == HEADLINE_SCALE):
        return _UNSTANDARDISED
    return float(f"{train.grades.mean():.6g}"), float(f"{train.grades.std():.6g}") or 1.0
