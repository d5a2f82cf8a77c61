"""The files and modules of `--import`, which register a researcher's own parts.

They are named in the environment, so that the processes which a command starts import them too.
"""

import hashlib
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from humor_jax.errors import HumorJaxError

VARIABLE = "HUMOR_JAX_IMPORTS"


def request(names: Sequence[str]) -> None:
    """Check and note them. Importing waits for `import_requested`, since it would import JAX."""
    os.environ[VARIABLE] = json.dumps([_located(name) for name in names])


def import_requested() -> None:
    for name in json.loads(os.environ.get(VARIABLE, "[]")):
        try:
            _import(name)
        except HumorJaxError:
            raise
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            where = "" if "importlib" in last.filename else f" ({last.filename}:{last.lineno})"
            raise HumorJaxError(
                f"--import {name} failed: {type(error).__name__}: {error}{where}"
            ) from error


def _located(name: str) -> str:
    """A file's absolute path, or a module's name."""
    path = Path(name).expanduser()
    if path.suffix == ".py" and path.is_file():
        return str(path.resolve())
    _search(os.getcwd())
    parts = name.split(".")
    is_module_name = path.suffix != ".py" and all(map(str.isidentifier, parts))
    if is_module_name and importlib.util.find_spec(parts[0]):
        return name
    raise HumorJaxError(f"--import {name}: there is no such .py file or module.")


def _import(name: str) -> None:
    if not os.path.isabs(name):
        _search(os.getcwd())
        importlib.import_module(name)
        return
    # Every process gives the file this name, which pickles use. Its own may be another module's.
    module_name = f"imported_{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"
    if module_name not in sys.modules:
        _search(os.path.dirname(name))
        spec = importlib.util.spec_from_file_location(module_name, name)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise


def _search(folder: str) -> None:
    """Let imports find what is in a folder, without it hiding any installed module."""
    if folder not in sys.path:
        sys.path.append(folder)
