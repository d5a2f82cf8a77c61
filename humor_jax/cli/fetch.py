"""The `fetch` command."""

from typing import Annotated

import typer

from humor_jax.cli.options import (
    Data,
    Overrides,
    RecipeArgument,
    open_model,
)


def fetch(
    recipe: RecipeArgument,
    data: Data = None,
    overrides: Overrides = None,
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Also the language model that suggest uses.")
    ] = False,
) -> None:
    """Download what a recipe needs, so that training it needs no network."""
    from humor_jax.config.recipes import load_recipe, parse_overrides
    from humor_jax.config.schema import models_of
    from humor_jax.data.splits import evaluation_rows
    from humor_jax.inference.masked_words import DEFAULT_PROPOSER
    from humor_jax.pretrained.huggingface import HuggingFaceFolder
    from humor_jax.pretrained.opening import open_pretrained, require_fit
    from humor_jax.runtime import host
    from humor_jax.stages.recipe import source_of

    host.prepare()
    config = load_recipe(recipe, parse_overrides(overrides or []))
    source = source_of(config, data)
    evaluation_rows(source, "dev")
    print(source.name)
    for model in models_of(config):
        pretrained = open_pretrained(model.encoder)
        pretrained.prepare()
        require_fit(model, pretrained)
        print(pretrained.name)
        if model.train.init_from:
            open_model(model.train.init_from)
    if suggest:
        proposer = HuggingFaceFolder.find(DEFAULT_PROPOSER)
        proposer.prepare()
        print(proposer.name)
