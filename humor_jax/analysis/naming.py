"""Naming the systems in a report: models, files of predictions, and the rows of sweeps."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from humor_jax.analysis.findings import BASELINE
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.runs.stored import distinct_names
from humor_jax.sweeps.folder import read_selected

Arguments = PathLike | Iterable[PathLike] | Mapping[str, PathLike]
SweepRows = dict[str, list[str]]  # For each row's name, the paths of its seeds.


def systems_of(arguments: Arguments, only: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return each system's name, with a path for each of its seeds.

    Given patterns in `only`, a sweep's rows are left out unless their names match one of them.
    """
    given = _given(arguments)
    defaults = iter(distinct_names([path for name, path in given if not name]))
    sweeps = [read_selected(path) for _, path in given]
    if only:
        sweeps = _matching(sweeps, only)
    # Each system has a full name, and a short one that is used if no other system has it too.
    found = []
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


def _matching(sweeps: Sequence[SweepRows | None], only: Sequence[str]) -> list[SweepRows | None]:
    names = [name for rows in sweeps for name in rows or ()]
    if not names:
        raise HumorJaxError("--only picks rows of a sweep, and none of the paths is a sweep.")

    def matches(name: str, pattern: str) -> bool:
        return name == pattern or fnmatchcase(name, pattern)  # A row's name may hold brackets.

    for pattern in only:
        if not any(matches(name, pattern) for name in names):
            raise HumorJaxError(
                f"--only {pattern!r} matches no row. The rows are: {', '.join(names)}."
            )
    kept = {name for name in names if any(matches(name, pattern) for pattern in only)}
    return [rows and {name: rows[name] for name in rows if name in kept} for rows in sweeps]


def _given(arguments: Arguments) -> list[tuple[str, str]]:
    """Return each argument's name and path. The name is "" if the user gave none."""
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
    """Split NAME=PATH into the name, which may be "", and the path.

    Either part may contain `=`, as a sweep's folder names do. The first split that gives an
    existing path is therefore used.
    """
    parts = argument.split("=")
    splits = [("=".join(parts[:i]), "=".join(parts[i:])) for i in range(len(parts))]
    for name, path in splits:
        if os.path.exists(os.path.expanduser(path)):
            return name, path
    # No such path is on this machine, so it may be in a bucket or on the hub.
    return splits[1] if len(parts) > 1 and parts[1] and "/" not in parts[0] else splits[0]
