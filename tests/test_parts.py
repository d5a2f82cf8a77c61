"""A head, a loss and an encoder from outside the package: the files in examples/."""

import json
import os
import runpy

import pytest

import humor_jax
from humor_jax.config.registry import ENCODERS, HEADS, LOSSES
from tests.support import ROOT, assert_close, finish, history, start, stop_after

HEADLINE, EDITS = "Senate passes <budget/> bill", ["nap", "tax"]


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


def test_the_command_line_finds_them_by_entry_point(recipe, register, tmp_path, monkeypatch):
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        humor_jax.train(recipe, out=tmp_path / "run")
    package = tmp_path / "site/mine-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[humor_jax]\na = own_head\nb = own_encoder\n")
    paths = os.pathsep.join(map(str, [package.parent, ROOT / "examples", ROOT]))

    def command(*arguments):
        return finish(start(*arguments, env=os.environ | {"PYTHONPATH": paths}))[0]

    (tmp_path / "mine.yaml").write_text(json.dumps(recipe))
    dev = json.loads(command("train", tmp_path / "mine.yaml", "--out", tmp_path / "run", "--json"))
    command("export", tmp_path / "run", tmp_path / "export")
    printed = command("score", tmp_path / "export", HEADLINE, *EDITS)
    model = humor_jax.load(tmp_path / "run")
    assert model.summary["resumed_from"] and model.summary["dev"] == dev
    assert_close([float(x) for x in printed.split()[::2]], model.score(HEADLINE, EDITS).tolist())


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
