"""The files and modules of `--import`, which register a researcher's own parts.

Their names are kept in an environment variable, so that child processes import them too.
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

_begun: set[str] = set()


def request(names: Sequence[str]) -> None:
    """Check that the files or modules exist, and record them for `import_requested`.

    They are not imported yet, because they would import JAX before the command has set it up.
    """
    os.environ[VARIABLE] = json.dumps([_located(name) for name in names])


def import_requested() -> None:
    """Import what `request` recorded, once in each process.

    Registering a part calls this function again, from inside the import. That call does nothing.
    """
    requested = os.environ.get(VARIABLE, "[]")
    if requested in _begun:
        return
    _begun.add(requested)
    for name in json.loads(requested):
        try:
            _import(name)
        except Exception as error:
            _begun.remove(requested)
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == name]
            where = f" at line {lines[-1]}" if lines else ""
            raise HumorJaxError(
                f"--import {name} failed{where}: {type(error).__name__}: {error}"
            ) from error


def _located(name: str) -> str:
    """Return a file's absolute path or a module's name, and refuse one that does not exist."""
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
    # The file's own name might be that of another module. Pickles need a name that is the same in
    # every process, so it is made from the path.
    module_name = f"imported_{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"
    _search(os.path.dirname(name))
    spec = importlib.util.spec_from_file_location(module_name, name)
    assert spec and spec.loader
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _search(folder: str) -> None:
    """Let imports find what is in a folder, without it hiding any installed module."""
    if folder not in sys.path:
        sys.path.append(folder)
