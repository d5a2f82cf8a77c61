"""Naming what a report is given: models, files of predictions, and the rows of sweeps."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from humor_jax.analysis.findings import BASELINE
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.runs.stored import distinct_names
from humor_jax.sweeps.folder import read_selected

Arguments = PathLike | Iterable[PathLike] | Mapping[str, PathLike]


def systems_of(arguments: Arguments) -> dict[str, list[str]]:
    """Each system's name, and a path for each of its seeds."""
    given = _given(arguments)
    defaults = iter(distinct_names([path for name, path in given if not name]))
    sweeps = [read_selected(path) for _, path in given]
    found = []  # A full name, one that will do if no other system wants it, and the paths.
    for (name, path), rows in zip(given, sweeps, strict=True):
        full = name or next(defaults)
        if rows is None or (name and len(rows) == 1):
            found.append((full, full, next(iter(rows.values())) if rows else [path]))
        else:
            for row, seeds in rows.items():
                found.append((f"{full}: {row}", f"{full}: {row}" if name else row, seeds))
    wanted = Counter([BASELINE, *(short for _, short, _ in found)])
    names = [short if wanted[short] == 1 else full for full, short, _ in found]
    for name, count in Counter([BASELINE, *names]).items():
        if count > 1:
            raise HumorJaxError(f"Two systems are named {name}. NAME=PATH gives one another name.")
    return {name: seeds for name, (*_, seeds) in zip(names, found, strict=True)}


def _given(arguments: Arguments) -> list[tuple[str, str]]:
    """Each argument's name, or "", and its path."""
    named = dict(arguments) if isinstance(arguments, Mapping) else {}
    paths: list[Any] = [arguments]
    if isinstance(arguments, Iterable) and not isinstance(arguments, str):
        paths = [*(named.values() or arguments)]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise HumorJaxError(
            "models must be a path, a list of paths or a dictionary of paths by name, not "
            f"{arguments!r:.80}."
        )
    if named:
        return [(str(name), os.fspath(path)) for name, path in named.items()]
    return [_split(path) if isinstance(path, str) else ("", os.fspath(path)) for path in paths]


def _split(argument: str) -> tuple[str, str]:
    """NAME=PATH. Both may hold `=`, as the folders of a sweep's cells do."""
    parts = argument.split("=")
    splits = [("=".join(parts[:i]), "=".join(parts[i:])) for i in range(len(parts))]
    for name, path in splits:
        if os.path.exists(os.path.expanduser(path)):
            return name, path
    # It may be in a bucket or on the hub.
    return splits[1] if len(parts) > 1 and parts[1] and "/" not in parts[0] else splits[0]
