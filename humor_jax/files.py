"""Where the cache is, and writing that happens whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etils import epath

from humor_jax.errors import HumorJaxError

PathLike = str | os.PathLike[str]


def cache_folder(*parts: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "humor-jax"
    return Path(os.environ.get("HUMOR_JAX_CACHE") or base).expanduser().absolute().joinpath(*parts)


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def locate(path: PathLike) -> epath.Path:
    """A bucket address as it is, or a local path made absolute, which Orbax needs."""
    return epath.Path(path if is_remote(path) else Path(path).expanduser().absolute())


def is_partial(name: str) -> bool:
    """Whether this is what a killed `staged` write leaves behind."""
    return name.startswith(".") and name.endswith(".partial")


@contextmanager
def staged(target: PathLike) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and move it to `target` once it is complete."""
    target = Path(target).expanduser().absolute()
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise HumorJaxError(f"Could not write {target}: {error.strerror or error}.") from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
        elif scratch.exists():
            scratch.unlink()


def write_bytes(target: PathLike, content: bytes) -> None:
    if is_remote(target):
        epath.Path(target).write_bytes(content)  # An object store has no partial objects.
        return
    with staged(target) as scratch:
        scratch.write_bytes(content)


def write_text(target: PathLike, text: str) -> None:
    write_bytes(target, text.encode())


def write_json(target: PathLike, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise HumorJaxError(f"Could not read {path}: {error}.") from error


def require_vacant(target: PathLike, remedy: str = "Choose another name or remove it.") -> None:
    """Refuse a target that holds anything. An empty folder is vacant."""
    path = locate(target)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise HumorJaxError(f"{target} already exists. {remedy}")
