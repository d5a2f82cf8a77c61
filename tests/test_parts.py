"""A head, a loss and an encoder from outside the package: the files in examples/."""

import os
import runpy
import sys
from pathlib import Path

import pytest

import humor_jax
from humor_jax.config.registry import ENCODERS, HEADS, LOSSES
from humor_jax.runtime import imports
from tests.support import ROOT, assert_close, finish, history, start, stop_after

HEADLINE, EDITS = "Senate passes <budget/> bill", ["nap", "tax"]
OWN_LOSS = "import humor_jax\nhumor_jax.register_loss({name!r})(lambda grade, gold: grade - gold)"


@pytest.fixture
def recipe(encoders):
    return {
        "data": {"sample": True},
        "encoder": {"kind": "bag", "size": 6, "name": str(encoders["bert"])},
        "head": {"kind": "gated", "units": 3},
        "train": {"loss": "l1", "epochs": 2, "devices": 1, "shapes": 1, "log_every": 1},
    }


@pytest.fixture
def register(monkeypatch):
    """It registers the examples' parts, and returns a function that forgets them."""

    def forget():
        for registry, name in (ENCODERS, "bag"), (HEADS, "gated"), (LOSSES, "l1"):
            registry.parts().pop(name, None)

    for name in "own_head", "own_encoder":
        runpy.run_path(str(ROOT / f"examples/{name}.py"))
    yield forget
    forget()


@pytest.mark.slow
def test_they_train_resume_export_and_load_in_python(recipe, register, tmp_path, monkeypatch):
    whole = humor_jax.train(recipe, out=tmp_path / "whole")
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train(recipe, out=tmp_path / "cut")
    resumed = humor_jax.train(recipe, out=tmp_path / "cut")
    assert resumed.summary["resumed_from"] and history(tmp_path / "cut") == history(
        tmp_path / "whole"
    )
    for kind in "safetensors", "stablehlo":
        resumed.export(tmp_path / kind, kind)
        grades = humor_jax.load(tmp_path / kind).score(HEADLINE, EDITS)
        assert_close(grades, whole.score(HEADLINE, EDITS))
    assert whole.embed(HEADLINE, EDITS).shape == (2, 2 * 6)

    register()
    with pytest.raises(humor_jax.HumorJaxError, match="the head 'gated' is not installed"):
        humor_jax.load(tmp_path / "safetensors")


def test_the_command_line_finds_them_by_entry_point(tmp_path, monkeypatch, cli):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[humor_jax]\na = installed\n")
    (tmp_path / "installed.py").write_text(OWN_LOSS.format(name="installed"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(LOSSES, "_parts", dict(LOSSES.parts()))
    (tmp_path / "mine.yaml").write_text("extends: quickstart\ntrain: {loss: installed}")
    assert "loss: installed" in cli("recipes", tmp_path / "mine.yaml").out


@pytest.fixture
def importing(tmp_path, monkeypatch):
    """Undoes what `--import` does to this process."""
    monkeypatch.setenv(imports.VARIABLE, "[]")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(LOSSES, "_parts", dict(LOSSES.parts()))
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_import_registers_parts_for_a_command_and_the_processes_that_it_starts(importing, cli):
    Path("json.py").write_text(OWN_LOSS.format(name="a"))  # Named like a module that we use.
    Path("mine_b.py").write_text(OWN_LOSS.format(name="b"))
    for name in "a", "b":
        Path(f"{name}.yaml").write_text(f"extends: quickstart\ntrain: {{loss: {name}}}")
    assert "--import" in cli("recipes", "a.yaml", status=2).err
    for name in "a", "b":
        printed = cli("--import", "json.py", "--import=mine_b", "recipes", f"{name}.yaml")
        assert f"loss: {name}" in printed.out
    Path("elsewhere").mkdir()
    cli("--import", "json.py", "recipes", "a.yaml")
    child = start("recipes", "../a.yaml", cwd="elsewhere", env=os.environ | {"PYTHONPATH": ROOT})
    assert "loss: a" in finish(child)[0]


def test_an_import_that_fails_says_why(importing, cli):
    for name in "absent.py", "absent", "a b":
        assert "no such .py file or module" in cli("--import", name, "recipes", status=2).err
    Path("broken.py").write_text("x = 1\nx / 0")
    printed = cli("--import", "broken.py", "recipes", "fast", status=2)
    assert "broken.py failed at line 2: ZeroDivisionError" in printed.err


def test_a_head_that_reads_pooled_vectors_trains_on_the_cache(recipe, register, tmp_path):
    recipe["encoder"] = {"name": recipe["encoder"]["name"], "frozen": True}
    model = humor_jax.train(recipe, out=tmp_path / "run")
    # Validation read the cache, and a file is scored through the encoder.
    dev = model.evaluate(ROOT / "humor_jax/data/sample/dev.csv")
    assert dev["rmse"] == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)


def test_a_mistake_in_registering_is_named():
    with pytest.raises(humor_jax.HumorJaxError, match="mse is built in"):
        humor_jax.register_loss("mse")(lambda predicted, gold: predicted)
    with pytest.raises(humor_jax.HumorJaxError, match="Name the loss"):
        humor_jax.register_loss(abs)
    with pytest.raises(humor_jax.HumorJaxError, match=r"not a subclass of humor_jax\.Head"):
        humor_jax.register_head("mine")(dict)
