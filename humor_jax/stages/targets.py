"""Fitting a recipe to what its training rows hold: ratings, 0/1 labels or preferences."""

from typing import Any

from humor_jax.config.recipes import changed
from humor_jax.config.schema import Config
from humor_jax.data.rows import Rows
from humor_jax.errors import HumorJaxError


def for_rows(config: Config, train: Rows) -> Config:
    """The config that is trained and stored. The default loss gives way to the target's own."""
    asked, data = config.data, train.settled(config.data)
    if asked.whole_texts and not train.whole_texts:
        raise HumorJaxError(f"data.whole_texts is set, but {train.name} holds edited headlines.")
    is_single_preference = train.target == "preference" and train.subtask == 1
    if is_single_preference or asked.target not in (None, train.target):
        held = "preferences" if train.subtask == 2 else "no pairs"
        raise HumorJaxError(f"data.target is {asked.target}, but {train.name} holds {held}.")
    if data.target is None:
        return config
    keys: dict[str, Any] = {"data.target": data.target, "data.whole_texts": data.whole_texts}
    loss = "mse" if config.head_type.solved else config.train.loss
    if data.target == "label" and loss == "mse":
        keys["train.loss"] = "logistic"
    elif data.target == "preference" and loss in ("mse", "pairwise"):
        keys |= {"train.loss": "pairwise", "loss.mse_weight": 0}
    return changed(config, keys, train.name)
