"""Telling a user's description of a model from a packaged recipe's description of itself."""

from functools import cache
from pathlib import Path

from humor_jax.config.recipes import descriptions
from humor_jax.config.schema import Config

_RELEASED = Path(__file__).with_name("released_descriptions.txt")


def without_recipe_description(config: Config) -> Config:
    """A recipe's claims are for its own data and encoder, and a model may have had others."""
    text = config.description
    if text and (text in _RELEASED.read_text("utf-8").splitlines() or text in _packaged()):
        return config.model_copy(update={"description": ""})
    return config


@cache
def _packaged() -> set[str]:
    return set(descriptions().values())
