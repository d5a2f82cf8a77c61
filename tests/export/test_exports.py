import json
import re
import shutil
import subprocess
import sys

import jax
import pandas as pd
import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from tests.support import ROOT, assert_close, finish, small, start

FRAME = pd.read_csv(SAMPLE / "dev.csv")
FIXTURES = ROOT / "tests/fixtures"
FINETUNE = "duluth-roberta-finetune"


def grades(model):
    return humor_jax.load(model).predict(FRAME).pred.to_numpy()


@pytest.mark.parametrize(
    "recipe",
    [
        FINETUNE,
        "duluth-bert-frozen",
        "lmml-joint",
        "lmml-bilstm",
        "duluth-cbow",
        "fast",
        "baseline",
    ],
)
def test_stablehlo_scores_as_the_run_does(runs, cli, tmp_path, recipe):
    cli("export", runs(recipe), tmp_path / "out", "--format", "stablehlo")
    assert_close(grades(tmp_path / "out"), grades(runs(recipe)))
    program = jax.export.deserialize(bytearray((tmp_path / "out/scoring.stablehlo").read_bytes()))
    assert program.platforms == ("cpu", "cuda", "tpu")
    assert jax.export.is_symbolic_dim(program.out_avals[0].shape[0])


def test_an_export_needs_no_run_no_encoder_no_network_and_no_torch(encoders, tmp_path, cli):
    encoder = shutil.copytree(encoders["roberta"], tmp_path / "encoder")
    model = humor_jax.train(
        "fast", out=tmp_path / "run", overrides=small("fast", {"roberta": encoder})
    )
    expected = model.score("a <b/>", "c")[0]
    cli("export", tmp_path / "run", tmp_path / "out")
    for folder in encoder, tmp_path / "run":
        shutil.rmtree(folder)
    prelude = "import sys; sys.modules.update(torch=None, huggingface_hub=None, transformers=None)"
    out, _ = finish(start("score", tmp_path / "out", "a <b/>", "c", prelude=prelude))
    assert float(out.split()[0]) == pytest.approx(expected, abs=1e-5)
    card = (tmp_path / "out/README.md").read_text()
    assert "model-labelled" in card and f"{model.summary['dev']['rmse']:.4f}" in card


def test_an_export_never_replaces_a_users_files(runs, cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "already exists" in cli("export", runs("baseline"), tmp_path, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_hub_id_loads(runs, cli, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--someone--funny"
    cli("export", runs("fast"), repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_close(grades("someone/funny"), grades(runs("fast")))
    with pytest.raises(humor_jax.HumorJaxError, match="could not be downloaded"):
        humor_jax.load("someone/unfunny")


def test_code_in_a_models_folder_is_not_run(runs, cli, tmp_path):
    out = tmp_path / "out"
    cli("export", runs(FINETUNE), out)
    (out / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((out / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoTokenizer": ["custom.T", "custom.T"]}
    (out / "config.json").write_text(json.dumps(config))
    assert_close(grades(out), grades(runs(FINETUNE)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "head.safetensors", "humor_jax.json"])
def test_a_cut_off_export_names_the_file(runs, cli, tmp_path, name):
    cli("export", runs(FINETUNE), tmp_path / "out")
    path = tmp_path / "out" / name
    path.write_bytes(path.read_bytes()[:-20])
    assert name in cli("score", tmp_path / "out", "a <b/>", "c", status=2).err


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "humor_jax.json").write_text('{"format": 99}')
    with pytest.raises(humor_jax.HumorJaxError, match="Upgrade"):
        humor_jax.load(tmp_path)


def test_the_manuals_pytorch_example_gets_our_scores(runs, cli, tmp_path):
    pytest.importorskip("torch")
    cli("export", runs(FINETUNE), tmp_path / "export")
    (code,) = re.findall(
        r"```python\n(import torch.*?)```", (ROOT / "docs/export.md").read_text(), re.S
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    expected = humor_jax.load(runs(FINETUNE)).score("Senate passes <budget/> bill", "nap")
    assert 0 < expected[0] < 3 and float(printed) == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("v*/*/humor_jax.json")), ids=lambda p: p.parent.name
)
def test_what_earlier_versions_stored_still_opens(stored):
    expected = json.loads((stored.parents[1] / "grades.json").read_text())[stored.parent.name]
    found = humor_jax.load(stored.parent).score("Senate passes <budget/> bill", ["nap", "tax"])
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


def test_an_earlier_versions_unfinished_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "v1", tmp_path / "v1"))
    summary = humor_jax.train("run/config.yaml", data="data", out="run").summary
    assert (summary["resumed_from"], summary["steps"]) == (2, 4)
