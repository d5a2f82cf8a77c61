import json
import shutil

import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.sources import SAMPLE
from humor_jax.export.folder import export
from humor_jax.runs.stored import open_stored
from tests.support import ROOT, assert_close, finish, start

FRAME = pd.read_csv(SAMPLE / "dev.csv")
FIXTURES = ROOT / "tests/fixtures"
FINETUNE = "duluth-roberta-finetune"


def grades(model):
    return humor_jax.load(model).predict(FRAME).pred.to_numpy()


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


def test_code_in_a_models_folder_is_not_run(tmp_path):
    out = shutil.copytree(FIXTURES / "v1/export", tmp_path / "out")  # It has no checksums.
    (out / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((out / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoTokenizer": ["custom.T", "custom.T"]}
    (out / "config.json").write_text(json.dumps(config))
    assert_close(grades(out), grades(FIXTURES / "v1/export"))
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


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("v*/*/humor_jax.json")), ids=lambda p: "-".join(p.parts[-3:-1])
)
def test_what_earlier_versions_stored_still_opens(stored, monkeypatch):
    monkeypatch.chdir(stored.parents[1])  # A frozen member names its encoder from there.
    expected = json.loads((stored.parents[1] / "grades.json").read_text())[stored.parent.name]
    found = humor_jax.load(stored.parent).score("Senate passes <budget/> bill", ["nap", "tax"])
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_an_earlier_versions_unfinished_run_resumes(tmp_path, monkeypatch, version):
    monkeypatch.chdir(shutil.copytree(FIXTURES / version, tmp_path / version))
    summary = humor_jax.train("run/config.yaml", data="data", out="run").summary
    assert (summary["resumed_from"], summary["steps"]) == (2, 4)
    # The first release would delete the new checkpoints as damaged, were it not told.
    written = json.loads((tmp_path / version / "run/humor_jax.json").read_text())["format"]
    assert written == (3 if version == "v3" else 2)


@pytest.mark.slow
def test_scoring_an_export_imports_neither_orbax_nor_training():
    """Optax is not checked, because `flax.nnx` imports it."""
    check = "import atexit, sys\natexit.register(lambda: print(*sys.modules))"
    process = start("score", FIXTURES / "v2/export", "a <b/>", "c", prelude=check)
    imported = set(finish(process)[0].split())
    assert "jax" in imported and not imported & {"orbax.checkpoint", "humor_jax.training"}


def test_a_revision_goes_to_the_hub(tmp_path, monkeypatch):
    asked = []

    def download(name, revision, first, then):
        asked.append((name, revision))
        return FIXTURES / "v1/export"

    monkeypatch.setattr("humor_jax.pretrained.hub.download", download)
    open_stored("someone/funny", revision="v2")
    assert asked == [("someone/funny", "v2")]
    with pytest.raises(HumorJaxError, match="only a hub id has revisions"):
        open_stored(FIXTURES / "v1/export", revision="v2")


def assert_each_change_is_named(folder, paths):
    assert paths
    for path in paths:
        content = path.read_bytes()
        place = len(content) // 2
        if path.name == "humor_jax.json":  # A digit, so that it is still JSON.
            place = content.rindex(b"0")
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(HumorJaxError, match="checksum") as refusal:
            open_stored(folder)
        assert str(path) in str(refusal.value)
        path.write_bytes(content)
    open_stored(folder)


@pytest.mark.parametrize(("source", "kind"), [("ensemble", "safetensors"), ("export", "stablehlo")])
def test_a_changed_bit_in_any_file_of_an_export_is_named(tmp_path, source, kind):
    export(open_stored(FIXTURES / "v1" / source), tmp_path / "out", kind)
    for card in (tmp_path / "out").rglob("README.md"):
        card.write_text("My own card.")
    paths = [path for path in (tmp_path / "out").rglob("*.*") if path.name != "README.md"]
    assert_each_change_is_named(tmp_path / "out", paths)


def test_a_changed_bit_in_what_decides_a_runs_grades_is_named(tmp_path):
    humor_jax.train("baseline", data=SAMPLE, out=tmp_path)
    assert_each_change_is_named(tmp_path, [*tmp_path.glob("*.json"), tmp_path / "config.yaml"])


@pytest.mark.slow
def test_a_changed_bit_in_a_runs_encoder_is_named(runs, tmp_path):
    run = shutil.copytree(runs("lmml-mlm"), tmp_path / "run")
    for folder in "encoder", "adapted-encoder":
        assert_each_change_is_named(run, list((run / folder).iterdir()))


def test_an_ensembles_weights_are_covered_and_its_spacing_is_not(tmp_path):
    export(open_stored(FIXTURES / "v1/ensemble"), tmp_path)
    manifest = json.loads((tmp_path / "humor_jax.json").read_text())
    (tmp_path / "humor_jax.json").write_text(json.dumps(manifest, sort_keys=True))
    assert open_stored(tmp_path).weights == {"kernel": 0.5, "focus": 0.5}
    assert manifest["format"] == 1
    manifest["summary"]["weights"]["focus"] = 0.7
    (tmp_path / "humor_jax.json").write_text(json.dumps(manifest))
    with pytest.raises(HumorJaxError, match=r"humor_jax\.json is damaged"):
        open_stored(tmp_path)


def test_only_a_users_own_description_describes_a_model(tmp_path):
    assert open_stored(FIXTURES / "v1/run").config.description == ""
    overrides = {"description": "Mine.", "data.sample": True}
    humor_jax.train("baseline", out=tmp_path, overrides=overrides)
    assert open_stored(tmp_path).config.description == "Mine."


def test_a_damaged_log_costs_only_its_later_lines(tmp_path):
    run = shutil.copytree(FIXTURES / "v1/run", tmp_path / "run")
    with (run / "metrics.jsonl").open("ab") as log:
        log.write(b"\0\xff\n")
    assert [line["step"] for line in open_stored(run).history] == [1, 2]
