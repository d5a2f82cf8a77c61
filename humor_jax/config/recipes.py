"""Recipes: the packaged ones, a user's YAML, and overrides of either."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from humor_jax.config.schema import Config, EnsembleConfig, Recipe
from humor_jax.config.yaml_text import parse_yaml, read_yaml
from humor_jax.errors import HumorJaxError, suggestion
from humor_jax.files import PathLike

_PACKAGED = Path(__file__).parent / "packaged"


def names() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.yaml"))


def load_recipe(recipe: PathLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Resolve a packaged name or a YAML file, then apply overrides by dotted key."""
    return from_settings(_settings(str(recipe), Path(), ()), str(recipe), overrides)


def from_settings(
    settings: Mapping[str, Any], origin: str, overrides: Mapping[str, Any] | None = None
) -> Recipe:
    flat = flatten(settings)
    members = list(dict.fromkeys(key.split(".")[1] for key in flat if key.startswith("members.")))
    single = list(flatten(Config().model_dump()))
    known = single
    if members:
        known = ["description", "method", *(f"members.{m}.{k}" for m in members for k in single)]
    # A member's own override is applied last, and so wins over one meant for every member.
    for key, value in sorted((overrides or {}).items(), key=lambda item: item[0] in known):
        shared = members and key in single and key not in known
        for target in [f"members.{member}.{key}" for member in members] if shared else [key]:
            flat[target] = str(value) if isinstance(value, Path) else value
    for key in flat:
        if key not in known:
            raise HumorJaxError(f"{origin}: unknown key {key}.{suggestion(key, known + single)}")
    try:
        return (EnsembleConfig if members else Config).model_validate(_nest(flat))
    except ValidationError as error:
        raise HumorJaxError(f"{origin}: {explain(error)}") from None


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments. Values are YAML, except for keys that hold a name."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise HumorJaxError(f"--set takes KEY=VALUE, not {assignment!r}.")
        is_text = key.endswith((".name", ".revision", ".init_from", "description"))
        overrides[key] = text if is_text and text != "null" else parse_yaml(text, f"--set {key}")
    return overrides


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, leaf = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[leaf] = value
    return nested


def _settings(recipe: str, folder: Path, chain: tuple[Path, ...]) -> dict[str, Any]:
    """A recipe's flat settings, with each `extends` replaced by what it names."""
    path = _PACKAGED / f"{recipe}.yaml" if recipe in names() else (folder / recipe).resolve()
    if not path.is_file():
        raise HumorJaxError(f"No recipe or file is named {recipe}.{suggestion(recipe, names())}")
    if path in chain:
        raise HumorJaxError(f"{path} extends itself.")
    own, inherited = flatten(read_yaml(path)), {}
    for key in [key for key in own if key.rpartition(".")[2] == "extends"]:
        parent = _settings(str(own.pop(key)), path.parent, (*chain, path))
        inherited.update(flatten(parent, key.removesuffix("extends")))
    return inherited | own


def explain(error: ValidationError) -> str:
    return "; ".join(map(_explain_one, error.errors()))


def _explain_one(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], dict):
        return f"{key}: {message}" if key else message
    return f"{key} is {error['input']!r}: {message}"
