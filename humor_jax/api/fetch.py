"""Downloading what a recipe needs, ahead of training."""

from collections.abc import Iterator, Mapping
from typing import Any

from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import models_of
from humor_jax.data.splits import evaluation_rows
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained, require_fit
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host
from humor_jax.stages.recipe import source_of
from humor_jax.suggestions.encoders import DEFAULT_PROPOSER, TOPIC_ENCODER


def fetch(
    recipe: str, data: str | None, overrides: Mapping[str, Any], suggest: bool = False
) -> Iterator[str]:
    """Download and check the data and each encoder, and yield the name of each when it is ready."""
    host.prepare()
    config = load_recipe(recipe, overrides)
    source = source_of(config, data)
    evaluation_rows(source, "dev")
    yield source.name
    for model in models_of(config):
        pretrained = open_pretrained(model.encoder)
        pretrained.prepare()
        require_fit(model, pretrained)
        yield pretrained.name
        if model.train.init_from:
            open_stored(model.train.init_from)
    for name in (DEFAULT_PROPOSER, TOPIC_ENCODER) if suggest else ():
        pretrained = HuggingFaceFolder.find(name)
        pretrained.prepare()
        yield pretrained.name
