"""How the configs of earlier formats differ from today's."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from humor_jax.config.recipes import descriptions, reading_of
from humor_jax.config.schema import Config, Recipe, models_of

_RELEASED_DESCRIPTIONS = Path(__file__).with_name("released_descriptions.txt")


def upgraded_config(config: Config) -> Config:
    """The config of a stored model, as the rest of the code expects it.

    A model of texts from before format 4 is marked as taking no prompts. A packaged recipe's
    description is dropped, because its claims are about data and an encoder that the model may not
    have used.
    """
    data = config.data.model_copy(update={"prompts": reading_of(config.data).prompts})
    is_packaged = config.description and config.description in _recipe_descriptions()
    description = "" if is_packaged else config.description
    return config.model_copy(update={"data": data, "description": description})


@cache
def _recipe_descriptions() -> set[str]:
    return {*_RELEASED_DESCRIPTIONS.read_text("utf-8").splitlines(), *descriptions().values()}


def is_same_setting(began_in: int, key: str, stored: object, asked: object) -> bool:
    """Whether a run may be resumed with the value `asked` in place of the `stored` one.

    Before format 3, packaged recipes set bfloat16 where they now say auto, and `data.dev_limit`
    did not exist.
    """
    was_fixed = key.endswith("train.precision") and (stored, asked) == ("bfloat16", "auto")
    return stored == asked or (began_in < 3 and (was_fixed or key.endswith("data.dev_limit")))


def precision_begun(manifest: Mapping[str, Any], config: Recipe, is_cpu: bool) -> str:
    """The precision that a run began in.

    Before format 3 it was not recorded, and auto meant float32 on every CPU.
    """
    setting = models_of(config)[0].train.precision
    return manifest.get("precision") or ("float32" if setting == "auto" and is_cpu else setting)


def kept_its_own_encoder(begun: Config, asked: Config, inherited: Config) -> bool:
    """Whether a run with `train.init_from` took its encoder from the recipe, as format 1 did.

    `begun` is the run's stored config, `asked` is the recipe that is given now, and `inherited` is
    that recipe with the starting model's settings filled in.
    """
    return inherited.encoder != begun.encoder == asked.encoder
