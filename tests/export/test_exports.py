import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import humor_jax
from humor_jax.batching.views import make_views
from humor_jax.data.rows import rows_from_frame
from humor_jax.data.sources import SAMPLE
from humor_jax.export.folder import FILE_NAMES, export
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.held_out import seen_by
from humor_jax.runs.stored import StoredEnsemble, open_stored
from tests.export.models import FRAME as SHORT_FRAME
from tests.export.models import random_model
from tests.support import DEV, ROOT, TRAIN, assert_close, finish, small, start

FRAME = pd.read_csv(SAMPLE / "dev.csv")
FINETUNE = "duluth-roberta-finetune"


def grades(model):
    return humor_jax.load(model).predict(FRAME).pred.to_numpy()


def program_grades(folder, rows):
    """Run a StableHLO export's program, with the arguments that docs/export.md describes."""
    stored = open_stored(folder)
    program = jax.export.deserialize(bytearray((folder / "scoring.stablehlo").read_bytes()))
    assert program.platforms == ("cpu", "cuda", "tpu")
    assert jax.export.is_symbolic_dim(program.out_avals[0].shape[0])
    views = make_views(rows.edits, stored.config.views, stored.pretrained.tokenizer)
    bounds = views.spans[views.examples]
    sequences = bounds[..., 0].copy()
    bounds[..., 0] = views.lengths[sequences]
    column = np.arange(views.lengths.max())
    is_real = column < bounds[..., :1]
    places = np.where(is_real, views.offsets[sequences][..., None] + column, 0)
    inputs = [views.tokens[places] * is_real, views.types[places] * is_real, bounds]
    if stored.pretrained.vectors is not None:
        inputs.append(np.asarray(stored.pretrained.vectors[inputs[0]]))
    if stored.config.features:
        inputs.append(rows.features(stored.config.features))
    return np.asarray(program.call(load_file(folder / "params.safetensors"), *inputs))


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
    expected = grades(runs(recipe))
    assert_close(grades(tmp_path / "out"), expected)
    assert_close(program_grades(tmp_path / "out", DEV), expected)
    assert {path.name for path in (tmp_path / "out").iterdir()} <= set(FILE_NAMES)


def test_a_stablehlo_program_reads_features_and_rescales_its_grades(tmp_path):
    loss = {"centre": 0.3, "spread": 0.5}
    stored = random_model("roberta", data__features=["year", "size"], loss=loss)
    export(stored, tmp_path / "out", "stablehlo")
    rows = rows_from_frame(SHORT_FRAME, "The frame", graded=False)
    (expected,) = open_scorer(stored).grade_rows([rows], None)
    assert_close(program_grades(tmp_path / "out", rows), expected)


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [{"lora.rank": 2}, {"train.top_layers": 1}])
def test_a_run_that_refers_to_its_encoder_exports_whole(tuned, encoders, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnx")
    encoder = shutil.copytree(encoders["roberta"], tmp_path / "encoder")
    overrides = small(FINETUNE, {"roberta": encoder}) | tuned
    model = humor_jax.train(FINETUNE, out=tmp_path / "run", overrides=overrides)
    expected, formats = grades(tmp_path / "run"), ("safetensors", "stablehlo", "onnx")
    for name in formats:
        model.export(tmp_path / name, name)
    for folder in encoder, tmp_path / "run":
        shutil.rmtree(folder)
    for name in formats:
        assert_close(grades(tmp_path / name), expected, 1e-4)
        assert {path.name for path in (tmp_path / name).iterdir()} <= set(FILE_NAMES)
    assert_close(program_grades(tmp_path / "stablehlo", DEV), expected)


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_export_holds_no_path_of_this_machine(runs, encoders, tmp_path, monkeypatch):
    home = tmp_path / "alice"
    encoder = shutil.copytree(encoders["bert"], home / "bert")
    data = shutil.copytree(SAMPLE, home / "data")
    monkeypatch.chdir(tmp_path)
    overrides = {"data.funlines": True, "train.max_steps": 1}
    tuned = small("duluth-bert-finetune", {"bert": "alice/bert"}) | overrides
    humor_jax.train("duluth-bert-finetune", data=data, out=home / "tuned", overrides=tuned)
    stored = open_stored(home / "tuned")
    train = stored.config.train.model_copy(update={"init_from": "alice/earlier"})
    stored = replace(stored, config=stored.config.model_copy(update={"train": train}))
    # transformers saves the names of the files that it read.
    saved = {"name_or_path": "alice/bert", "vocab_file": f"{encoder}/vocab.txt", "bos": "</s>"}
    (home / "tuned/encoder/tokenizer_config.json").write_text(json.dumps(saved))
    vectors = open_stored(runs("duluth-cbow"))
    summary = {"dev": {"rmse": 0.5}, "weights": {"tuned": 0.5, "vectors": 0.5}, "bias": 0.0}
    both = StoredEnsemble.of(summary, {"tuned": stored, "vectors": vectors}.get)

    export(both, tmp_path / "out")
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        for secret in "alice/", str(tmp_path.parent), str(ROOT):
            assert secret.encode() not in path.read_bytes(), path
    exported = open_stored(tmp_path / "out").members["tuned"]
    assert (exported.config.encoder.name, exported.config.train.init_from) == ("bert", "earlier")
    assert not exported.config.data.funlines and not exported.config.data.sample
    assert json.loads(Path(exported.folder, "tokenizer_config.json").read_text()) == {"bos": "</s>"}
    assert seen_by(exported).holds(TRAIN).all()
