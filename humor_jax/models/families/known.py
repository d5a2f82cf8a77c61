"""The supported families of transformers, by the `model_type` in their config.json."""

from typing import Any

from humor_jax.errors import HumorJaxError
from humor_jax.models.families import bert, distilbert, gpt2, llama, modernbert, roberta
from humor_jax.models.families.family import Family, unsupported

_MASKED = bert.FAMILY, roberta.FAMILY, distilbert.FAMILY, roberta.XLM, modernbert.FAMILY
FAMILIES = {family.name: family for family in (*_MASKED, gpt2.FAMILY, llama.FAMILY)}


def family_of(config: Any, origin: str) -> Family:
    """Find and check the family of a saved config.json, in which keys may be missing.

    `origin` names the encoder in error messages.
    """
    if not isinstance(config, dict):
        raise HumorJaxError(f"The config.json of {origin} must hold a JSON object.")
    name = config.get("model_type")
    if not isinstance(name, str) or name not in FAMILIES:
        raise unsupported(origin, "model_type", name, f" Supported are {', '.join(FAMILIES)}.")
    FAMILIES[name].check(config, origin)
    return FAMILIES[name]
