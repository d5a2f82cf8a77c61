"""docs/export.md and the PyTorch example, run as they are written."""

import re
import runpy
import shlex
import sys

import pytest

import humor_jax
from tests.support import ROOT, small

PAGE = (ROOT / "docs/export.md").read_text()
FINETUNE, HEADLINE = "duluth-roberta-finetune", "Senate passes <budget/> bill"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "distilbert"])
def test_the_pages_snippets_get_our_grade(
    family, runs, encoders, cli, capsys, tmp_path, monkeypatch
):
    pytest.importorskip("torch")
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    if family == "roberta":
        (tmp_path / "runs/ft").symlink_to(runs(FINETUNE))
    else:
        overrides = small(FINETUNE, encoders, encoder__name=encoders[family])
        humor_jax.train(FINETUNE, out="runs/ft", overrides=overrides)
    (expected,) = humor_jax.load("runs/ft").score(HEADLINE, "nap")
    assert 0 < expected < 3  # Clipping would hide a difference.
    for line in "".join(blocks("sh")).splitlines():
        cli(*shlex.split(line, comments=True)[1:])
    for code in blocks("python"):
        exec(code, {})
    printed = [float(line) for line in capsys.readouterr().out.split()]
    assert printed == pytest.approx([expected, expected], abs=1e-5)


def test_the_pytorch_example_gets_an_ensembles_grades(runs, cli, capsys, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    edits = ["nap", "Tax on <mask> cake"]
    each = [humor_jax.load(runs(recipe)).score(HEADLINE, edits) for recipe in (FINETUNE, "fast")]
    assert all(0 < grades[0] < 3 for grades in each)
    expected = sum(each) / 2
    cli("ensemble", runs(FINETUNE), runs("fast"), "--method=average", "--out", tmp_path / "export")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "export"), HEADLINE, *edits])
    monkeypatch.setitem(sys.modules, "humor_jax", None)
    runpy.run_path(str(ROOT / "examples/export_in_pytorch.py"))
    printed = [float(line.split("\t")[0]) for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx(list(expected), abs=1e-4)
