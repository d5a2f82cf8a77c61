"""Resolving a recipe, which is a packaged name, a YAML file or a dictionary, into a config."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from humor_jax.config.schema import (
    Config,
    DataConfig,
    EnsembleConfig,
    Recipe,
    known_keys,
    models_of,
)
from humor_jax.config.yaml_text import dump_yaml, parse_value, read_yaml
from humor_jax.errors import HumorJaxError, suggestion
from humor_jax.files import PathLike

RecipeLike = PathLike | Mapping[str, Any]

_PACKAGED = Path(__file__).parent / "packaged"
_MOST_DEPTH, _MOST_MEMBERS, _MOST_FILES = 20, 1000, 2000
# The columns that hold the answer, without case or punctuation. They may not be features.
_ANSWER = re.compile(r"(meangrade|grades|label)[12]?")
_FILE_KEYS = ("data.header", "data.positive", "data.scale", "data.target")
# `--set` takes the values of these keys as they are typed, and not as YAML.
_TEXT_KEYS = (
    *(".name", ".revision", ".init_from", ".template", "description"),
    *("data.positive", "distill.teacher", "distill.texts"),
)

log = logging.getLogger(__name__)


def names() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.yaml"))


def descriptions() -> dict[str, str]:
    return {name: read_yaml(_PACKAGED / f"{name}.yaml")["description"] for name in names()}


def load_recipe(recipe: RecipeLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Resolve a packaged name, a YAML file or a dictionary, then apply overrides by dotted key."""
    config, warnings = resolve(recipe, overrides)
    for warning in warnings:
        log.warning("%s", warning)
    return config


def resolve(recipe: RecipeLike, overrides: Mapping[str, Any] | None) -> tuple[Recipe, list[str]]:
    """The resolved config, and a warning for each key that the user set but has no effect."""
    if not isinstance(recipe, str | os.PathLike | Mapping):
        raise HumorJaxError(f"A recipe is a name, a YAML file or a dictionary, not {recipe!r}.")
    overrides, files = flat_overrides(overrides), list[tuple[str, Path, dict[str, Any]]]()
    if isinstance(recipe, Mapping):
        origin, chosen = "The recipe", [*flatten(recipe), *overrides]
        settings = _extended(flatten(recipe), Path(), "", (), files)
    else:
        origin, chosen = str(recipe), list(overrides)
        settings = _read(origin, Path(), "", (), files)
    config = from_settings(settings, origin, overrides)
    # Refuse a feature that holds the answer. The schema cannot, because stored models that have
    # such a feature must still open.
    for name, data in ((n, m.data) for m in models_of(config) for n in m.data.features):
        if _ANSWER.fullmatch(re.sub(r"[\W_]", "", name.lower())) or name == data.columns.grade:
            raise HumorJaxError(f"{origin}: data.features names {name}, which holds the answer.")
    # `humor-jax recipes` prints every key, so a key at its default in a file gets no warning.
    defaults = to_jsonable_python(known_keys(), serialize_unknown=True)
    for prefix, path, own in files:
        if path.parent != _PACKAGED:
            chosen += [prefix + k for k, v in own.items() if v != defaults.get(_member_of(k)[1])]
    return config, _ignored(config, chosen)


def from_settings(
    settings: Mapping[str, Any], origin: str, overrides: Mapping[str, Any] | None = None
) -> Recipe:
    flat, overrides = flatten(settings), overrides or {}
    members = list(dict.fromkeys(filter(None, (_member_of(key)[0] for key in flat))))
    if len(members) > _MOST_MEMBERS:
        raise HumorJaxError(f"{origin} has {len(members)} members; the limit is {_MOST_MEMBERS}.")
    own = ("description", "method") if members else ()
    # A member's own override is applied last, and so wins over one meant for every member.
    for key, value in sorted(overrides.items(), key=lambda item: item[0].startswith("members.")):
        shared = members and key not in own and not key.startswith("members.")
        for target in [f"members.{member}.{key}" for member in members] if shared else [key]:
            flat[target] = value
    flat = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in flat.items()}

    def is_shaped(key: str) -> bool:
        """Whether a key has the form `section.name`, within a member if there are members."""
        member, rest = _member_of(key)
        is_key = rest == "description" or rest.count(".") == 1 + rest.startswith("data.columns.")
        return key in own or (is_key and (member in members if members else not member))

    # Validation comes first, because it imports plug-ins, whose keys are unknown until then.
    sections = {k: v for k, v in flat.items() if is_shaped(k)}
    try:
        config, fault = (EnsembleConfig if members else Config).model_validate(_nest(sections)), ""
    except ValidationError as error:
        fault = explain(error)
    known = [*own, *known_keys()]
    for key in flat:
        rest = _member_of(key)[1]
        if not (is_shaped(key) and rest in known) and "is not installed" not in fault:
            raise HumorJaxError(f"{origin}: unknown key {key}.{suggestion(rest, known)}")
    if fault:
        raise HumorJaxError(f"{origin}: {fault}")
    return config


def reading_of(data: Any) -> DataConfig:
    """How a model reads files, from its stored section `data`. This does not import JAX."""
    try:
        reading = DataConfig.model_validate(data).reading
    except ValidationError as error:
        raise HumorJaxError(f"The model's data settings are damaged: {explain(error)}") from None
    if reading.whole_texts and reading.prompts is None:  # Models before format 4 read none.
        return reading.model_copy(update={"prompts": False})
    return reading


def flat_overrides(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check the `overrides` argument of a public function, and return it with dotted keys."""
    if not isinstance(overrides, Mapping | None):
        raise HumorJaxError(f"overrides is a dictionary of keys and values, not {overrides!r}.")
    return flatten(overrides or {})


def reading_from(overrides: Mapping[str, Any], base: DataConfig | None = None) -> DataConfig:
    """How a graded file is read, from the `--set` of a command that does not train."""
    flat = flat_overrides(overrides)
    for key in flat:
        if not (key in _FILE_KEYS or key.startswith("data.columns.")):
            raise HumorJaxError(
                f"{key} cannot be set here. Only data.columns.NAME, {', '.join(_FILE_KEYS)} can."
            )
    try:
        settings = flatten(base.model_dump(), "data.") if base else {}
        return DataConfig.model_validate(_nest(settings | flat).get("data", {}))
    except ValidationError as error:
        raise HumorJaxError(f"data: {explain(error)}") from None


def overridden(model: DataConfig, overrides: Mapping[str, Any] | None) -> DataConfig:
    """A model's settings for reading files, changed by `overrides` to fit someone else's file.

    `data.columns.id` is reset to null. If another column of grades is named, then so are the scale,
    the target and the positive label, which described the model's own column.
    """
    if not overrides:
        return model
    asked, forgotten = reading_from(overrides), ["data.columns.id"]
    if asked.columns.grade not in (None, model.columns.grade):
        forgotten += ["data.scale", "data.target", "data.positive"]
    elif asked.positive:
        forgotten += ["data.target"]
    return reading_from(dict.fromkeys(forgotten) | flatten(overrides), model)


def changed(config: Config, overrides: Mapping[str, Any], origin: str) -> Config:
    new = from_settings(config.model_dump(), origin, overrides)
    assert isinstance(new, Config)
    return new


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments. Values are YAML, except for keys that hold a name."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise HumorJaxError(f"--set takes KEY=VALUE, not {assignment!r}.")
        is_text = key.endswith(_TEXT_KEYS)
        is_text |= "data.columns." in key
        overrides[key] = text if is_text and text != "null" else parse_value(text, f"--set {key}")
    return overrides


def to_yaml(recipe: Recipe) -> str:
    return dump_yaml(recipe.model_dump(mode="json"))


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    if prefix.count(".") > _MOST_DEPTH:
        raise HumorJaxError(f"The key {prefix[:60]} is nested more than {_MOST_DEPTH} deep.")
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def explain(error: ValidationError) -> str:
    return "; ".join(map(_explain_one, error.errors()[:8]))


def _explain_one(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], dict) or error["type"] == "value_error":
        return f"{key}: {message}" if key else message
    return f"{key} is {error['input']!r:.80}: {message}"


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, leaf = key.split(".")
        level = nested
        for section in sections:
            if not isinstance(level.get(section), dict):
                level[section] = {}
            level = level[section]
        level[leaf] = value
    return nested


def _member_of(key: str) -> tuple[str, str]:
    """Split a key into its ensemble member, which is empty if it has none, and the rest."""
    first, member, rest = [*key.split(".", 2), "", ""][:3]
    return (member, rest) if first == "members" and member else ("", key)


# For each file that was read: the prefix that its keys get, its path, and its own settings.
_Files = list[tuple[str, Path, dict[str, Any]]]


def _read(
    recipe: str, folder: Path, prefix: str, chain: tuple[Path, ...], files: _Files
) -> dict[str, Any]:
    path = _PACKAGED / f"{recipe}.yaml" if recipe in names() else folder / recipe
    if not os.path.isfile(path):  # Path.is_file would raise for a name that is too long.
        raise HumorJaxError(f"No recipe or file is named {recipe}.{suggestion(recipe, names())}")
    if path.resolve() in chain:
        raise HumorJaxError(f"{path} extends itself.")
    if len(chain) > _MOST_DEPTH or len(files) > _MOST_FILES:
        raise HumorJaxError(f"{path} is reached through too many uses of `extends`.")
    files.append((prefix, path, flatten(read_yaml(path))))
    return _extended(files[-1][2], path.resolve().parent, prefix, (*chain, path.resolve()), files)


def _extended(
    own: Mapping[str, Any], folder: Path, prefix: str, chain: tuple[Path, ...], files: _Files
) -> dict[str, Any]:
    """Flat settings, with each `extends` replaced by the settings of the recipe that it names."""
    parents, inherited = [key for key in own if key.rpartition(".")[2] == "extends"], {}
    for key in parents:
        within = key.removesuffix("extends")
        parent = _read(str(own[key]), folder, prefix + within, chain, files)
        parent.pop("description", None)  # A description is not inherited.
        inherited.update(flatten(parent, within))
    return inherited | {key: value for key, value in own.items() if key not in parents}


def _ignored(recipe: Recipe, keys: Iterable[str]) -> list[str]:
    models = {"": recipe} if isinstance(recipe, Config) else recipe.members
    warnings = []
    for key in dict.fromkeys(keys):
        member, rest = _member_of(key)
        reasons = [m.why_ignored(rest) for name, m in models.items() if member in ("", name)]
        if "." in rest and reasons and all(reasons):
            warnings.append(f"{key} is ignored with {reasons[0]}.")
    return warnings
