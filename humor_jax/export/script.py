"""Assembling the `score.py` of an ONNX export from the modules that this package runs itself.

The script is one file, so that an application can copy it or import it from anywhere.
"""

import ast
from importlib.resources import files

# Each module comes after those that it imports.
MODULES = (
    "preprocessing.py",
    "inference/standalone/model.py",
    "inference/standalone/records.py",
    "inference/standalone/rows.py",
    "inference/standalone/command.py",
)
_HEADER = '''\
"""Grade edited headlines, or whole texts, with the ONNX model in this folder.

    pip install onnxruntime tokenizers numpy
    python score.py FILE.csv

`python score.py --help` describes the file. From Python:

    from score import Model, parse, parse_text
    model = Model("path/to/this/folder")
    model.grades([parse("Senate passes <budget/> bill", "nap")])  # A model of edits.
    model.grades([parse_text("A joke.", prompt="")])  # A model of whole texts.

humor-jax wrote this file by joining some of its own modules, which follow.
"""
'''


def script_source() -> str:
    parts = [f"# ===== humor_jax/{name} =====\n{_without_own_imports(name)}" for name in MODULES]
    return "\n\n".join([_HEADER, *parts])


def _without_own_imports(module: str) -> str:
    """A module's source without its imports from humor_jax, whose names the script defines."""
    source = files("humor_jax").joinpath(module).read_text(encoding="utf-8")
    lines = source.splitlines(keepends=True)
    for statement in reversed(ast.parse(source).body):
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("humor_jax"):
            del lines[statement.lineno - 1 : statement.end_lineno]
    return "".join(lines)
