"""Checks of the arguments that several functions take."""

import os
from collections.abc import Callable
from pathlib import Path

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, local_path


def require_path(value: object, name: str) -> None:
    if not isinstance(value, str | os.PathLike):
        raise HumorJaxError(f"{name} must be a path, not {type(value).__name__}.")


def guard_output(path: PathLike, force: bool, is_ours: Callable[[Path], bool]) -> None:
    """Refuse to overwrite a file, unless `is_ours` finds it an earlier output or `force` is set."""
    path = local_path(path)
    if path.is_dir():
        raise HumorJaxError(f"{path} is a folder; name a file.")
    if path.exists() and not path.is_file():
        raise HumorJaxError(f"{path} is not a regular file.")
    if path.exists() and path.stat().st_size and not force and not is_ours(path):
        raise HumorJaxError(f"{path} exists and holds something else. Pass --force to replace it.")
