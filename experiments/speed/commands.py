"""Timing whole commands, from the start of the process to its end."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time

from experiments import ROOT

RECIPE = "duluth-roberta-finetune"


def python(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def environment(caches, checkout):
    """Return an environment that runs a checkout's code, and keeps every cache under `caches`."""
    variables = "HUMOR_JAX_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"
    env = os.environ | {name: str(caches / name) for name in variables}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(checkout), env.get("PYTHONPATH")]))
    env.pop("JAX_COMPILATION_CACHE_DIR", None)
    return env


def seconds(command, caches, checkout=ROOT, deadline=None):
    """Time the command with a new --out folder. `deadline` is a value of `time.monotonic`."""
    with tempfile.TemporaryDirectory() as scratch:
        started = time.monotonic()
        subprocess.run(
            [*command, f"--out={scratch}/out"],
            cwd=checkout,
            env=environment(caches, checkout),
            stdout=subprocess.DEVNULL,
            timeout=deadline and deadline - started,
            check=True,
        )
        return time.monotonic() - started


def write_rows(path, rows, count):
    """Write the first `count` rows in the task's own CSV format."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "original", "edit", "meanGrade"])
        for id_, edit, grade in zip(rows.ids[:count], rows.edits, rows.grades[:, 0], strict=False):
            writer.writerow([id_, edit.marked, edit.replacement, grade])


def write_grid(path, seeds):
    path.write_text(json.dumps({"recipes": [RECIPE], "seeds": list(seeds)}))
    return path
