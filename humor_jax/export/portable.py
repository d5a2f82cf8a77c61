"""Preparing a model's config and summary for sharing.

An export must not hold paths of the machine that wrote it. Its config must not name a data set,
such as FunLines, that the model was not trained on.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from humor_jax.config.schema import Config
from humor_jax.files import json_bytes
from humor_jax.runs.provenance import hub_id, used_funlines
from humor_jax.runs.readings import reading_for
from humor_jax.runs.stored import Stored, StoredEnsemble, StoredModel

# An absolute path, a path that starts at ~ or at the current folder, or a bucket's address.
_PATH = re.compile(r"(/[^/\s]+/|~[\w.-]*/|\.\.?/|[A-Za-z]:[\\/]|\\\\\w|(gs|s3|file):/)[^\n]+")
_ON_HUB = re.compile(r"[\w.-]+/[\w.-]+ at [0-9a-f]{40}")  # An encoder's id and its revision.


def portable(stored: Stored) -> Stored:
    """Return the model with each path in its config and summary cut down to its last component."""
    summary = without_paths(stored.summary)
    if isinstance(stored, StoredEnsemble):
        members = {name: portable(member) for name, member in stored.members.items()}
        return replace(stored, members=members, summary=summary)
    config = _config(stored)
    if summary.get("encoder") and not hub_id(stored):
        summary["encoder"]["name"] = _last_name(summary["encoder"]["name"])
    if distill := summary.get("distill"):
        distill["teacher"] = _last_name(distill["teacher"])
        distill["teacher_encoders"] = [
            name if _ON_HUB.fullmatch(name) else _last_name(name)
            for name in distill["teacher_encoders"]
        ]
    return replace(stored, config=config, summary=summary)


def _config(stored: StoredModel) -> Config:
    settings = stored.config.model_dump(mode="json")
    for part in "encoder", "head", "loss":  # A registered part may have keys that name files.
        settings[part] = without_paths(settings[part])
    encoder, train, data, distill = (settings[n] for n in ("encoder", "train", "data", "distill"))
    # `_PATH` cannot tell a relative path from a hub id, so keep only a name known to be an id.
    if not (hub_id(stored) or "").endswith(encoder["name"]):
        encoder["name"] = _last_name(encoder["name"])
    for section, key in (train, "init_from"), (distill, "teacher"), (distill, "texts"):
        section[key] = section[key] and _last_name(section[key])
    # An older run did not record its column of grades, which is instead found from its data files.
    # An export has no path to those files, so it records the column now.
    data["columns"]["grade"] = reading_for(stored).columns.grade
    data["funlines"] = used_funlines(stored) is not False
    data["sample"] = data["sample"] and stored.data_kinds <= {"sample", None}
    return Config.model_validate(settings)


def remove_paths(folder: Path) -> None:
    """Remove the paths that transformers records in the config files that it saves."""
    for name in "config.json", "tokenizer_config.json":
        if (folder / name).exists():
            saved = json.loads((folder / name).read_bytes())
            kept = {k: v for k, v in saved.items() if not k.endswith(("name_or_path", "_file"))}
            if (kept := without_paths(kept)) != saved:
                (folder / name).write_bytes(json_bytes(kept))


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_paths(part) for key, part in value.items()}
    if isinstance(value, list):
        return [without_paths(part) for part in value]
    return _last_name(value) if isinstance(value, str) and _PATH.fullmatch(value) else value


def _last_name(path: str) -> str:
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1]
