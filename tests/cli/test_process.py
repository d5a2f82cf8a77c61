"""The command as a process: how it starts, and what becomes of it when its streams fail."""

import os
import platform
import re
import subprocess
import sys

import pytest

import humor_jax
from tests.support import as_arguments, finish, small, start

# A command that logs, and writes results both as text and as bytes, as our commands do.
PROGRAM = """
import logging, resource, signal, sys
from humor_jax import cli

@cli.app.command()
def write(size: int, limit: int = -1):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    logging.warning("progress")
    print("text", end="")
    sys.stdout.buffer.write(b"x" * size)

cli.main()
"""


def run(*arguments, unbuffered="", redirect="", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    shell = "sh", "-c", f'exec "$@" {redirect}', "sh"
    command = [*shell, sys.executable, "-c", PROGRAM, *map(str, arguments)]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    return subprocess.run(command, env=environment, text=True, timeout=300, **options)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_version(cli):
    assert cli("--version").out == f"humor-jax {humor_jax.__version__}\n"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a glibc setting")
@pytest.mark.parametrize(("line", "huge_pages"), [("train --help", False), ("train nothing", True)])
def test_training_gets_huge_pages_and_help_does_not_wait_for_them(line, huge_pages, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    code = "import atexit, os; atexit.register(lambda: print(os.environ.get('GLIBC_TUNABLES')))\n"
    code += "from humor_jax.__main__ import launch; launch()"
    done = subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True)
    assert (b"hugetlb=1" in done.stdout) == huge_pages and b"Traceback" not in done.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("size", [100, 100_000])
def test_results_cut_short_are_an_error(size, unbuffered, tmp_path):
    with (tmp_path / "out").open("w") as file:
        done = run("write", size, "--limit", 50, stdout=file, unbuffered=unbuffered)
    assert done.returncode == 2
    assert re.fullmatch(r"progress\nError: .*File too large\.?\n", done.stderr)


def test_a_closed_standard_output_is_an_error():
    done = run("--version", redirect=">&-")
    assert done.returncode == 2 and "Could not write to standard output" in done.stderr


@pytest.mark.parametrize("size", [2, 100_000])
def test_a_reader_that_has_left_ends_the_command_quietly(closed_pipe, size):
    done = run("write", size, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (141, "progress\n")


def test_a_closed_standard_error_changes_nothing(closed_pipe):
    for options in {"stderr": closed_pipe}, {"redirect": "2>&-"}:
        done = run("write", 2, **options)
        assert (done.returncode, done.stdout) == (0, "textxx")
    assert run("no-such-command", redirect="2>&-").returncode == 2


@pytest.mark.slow
def test_training_leaves_pytorch_unloaded_and_importable(runs, encoders, tmp_path):
    pytest.importorskip("torch")
    runs(recipe := "duluth-roberta-finetune")  # An encoder's first reading is by transformers.
    prelude = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))"
    settings = as_arguments(small(recipe, encoders))
    out, _ = finish(start("train", recipe, "--out", tmp_path, *settings, prelude=prelude))
    assert out.endswith("False\n") and any(tmp_path.glob("tensorboard/events.*"))
