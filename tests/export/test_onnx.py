"""ONNX exports against the JAX models that they were made from."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx import TensorProto, load

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.api.exports import export
from humor_jax.data.rows import rows_from_frame
from humor_jax.data.seen import SEEN_FILE, Seen
from humor_jax.export.in_torch import heads, int8
from humor_jax.inference.scorers import open_scorer
from humor_jax.inference.standalone.model import Model
from humor_jax.models.heads.contrast import Contrast
from humor_jax.models.losses import Huber
from humor_jax.runs.stored import open_stored
from tests.export.models import DATA, FRAME, MODELS, OF_TEXTS, TEXTS, random_model
from tests.support import GOLDEN, ROOT, assert_close

ROWS = rows_from_frame(FRAME, "The frame", graded=True)


def grades(stored):
    (found,) = open_scorer(stored).grade_rows([ROWS], None)
    return found


def test_an_export_runs_from_the_links_of_the_hubs_cache(exported, tmp_path):
    stored, folder = exported("distilbert")
    for name in "blobs", "snapshots/commit":
        (tmp_path / name).mkdir(parents=True)
    for number, path in enumerate(folder.iterdir()):
        shutil.copy(path, tmp_path / f"blobs/{number}")
        (tmp_path / "snapshots/commit" / path.name).symlink_to(f"../../blobs/{number}")
    assert_close(grades(open_stored(tmp_path / "snapshots/commit")), grades(stored))


def test_every_family_is_tried():
    assert MODELS.keys() == {
        path.name for path in GOLDEN.iterdir() if (path / "config.json").exists()
    }


@pytest.mark.parametrize("family", MODELS)
def test_an_export_grades_as_its_model_does(family, exported):
    stored, folder = exported(family)
    expected = grades(stored)
    assert expected.min() > 0 and expected.max() < 3 and expected.std() > 1e-3
    assert_close(grades(open_stored(folder)), expected, 2e-5)
    for path in folder.iterdir():
        assert not any(os.fsencode(place) in path.read_bytes() for place in (ROOT, folder.parent))


def test_an_export_of_texts_keeps_the_prompts_the_limit_and_the_scale(exported):
    stored, folder = exported("texts")
    expected = open_scorer(stored).grade_rows([rows_from_frame(TEXTS, "Texts", False)], None)[0]
    assert expected.min() > 10  # The head's own outputs are near 1.5.
    model = humor_jax.load(folder)
    assert_close(model.score(TEXTS.text, prompts=TEXTS.prompt), expected, 1e-4)
    assert abs(model.score(TEXTS.text[0], prompts=["why"])[0] - expected[0]) > 1e-3


def test_dev_rows_that_are_too_long_do_not_stop_an_export(tmp_path):
    stored = random_model("bert", **OF_TEXTS | {"data": OF_TEXTS["data"] | {"max_tokens": None}})
    export(stored, tmp_path / "out", "onnx", int8=True, data={"train": TEXTS, "dev": TEXTS})
    assert open_stored(tmp_path / "out").summary["int8"]["edits"] == 4
    with pytest.raises(HumorJaxError, match=r"row 5: the text 'a dog .* the encoder takes 64"):
        humor_jax.load(tmp_path / "out").predict(TEXTS)


def test_commands_open_an_export_and_never_run_its_script(exported, cli, tmp_path):
    stored, original = exported("distilbert")
    folder = shutil.copytree(original, tmp_path / "export")
    (folder / "score.py").write_text("raise SystemExit('The script was run.')")
    (tmp_path / "data").mkdir()
    FRAME.to_csv(tmp_path / "data/dev.csv", index=False)
    data = "--data", tmp_path / "data"
    measured = json.loads(cli("evaluate", folder, *data, "--json").out)
    assert measured["rmse"] == pytest.approx(ROWS.evaluate(grades(stored))["rmse"], abs=1e-5)
    cli("report", folder, *data, "-o", tmp_path / "report.md")
    assert f"{measured['rmse']:.3f}" in (tmp_path / "report.md").read_text()
    assert "nap" in cli("score", folder, "a <b/> bill", "nap", "--explain").out
    cli("ensemble", folder, original, *data, "--method=average", "--out", tmp_path / "both")
    assert_close(Model(tmp_path / "both").grades(ROWS.edits), grades(stored))
    embeddings = humor_jax.load(folder).embed(FRAME.original, FRAME.edit)
    assert_close(embeddings, open_scorer(stored).embeddings(ROWS.edits))
    for arguments in ["--format=safetensors"], ["--format=onnx", "--int8"]:
        assert "ONNX export" in cli("export", folder, tmp_path / "x", *arguments, status=2).err


@pytest.mark.parametrize("family", ["roberta", "gpt2", "modernbert"])
def test_int8_is_measured_and_no_edit_moves_anothers_grade(family, exported, tmp_path):
    stored, _ = exported(family)
    seen = Seen.of(ROWS.edits[:3])
    before = grades(stored)
    # Half a grade from the model's, to either side, so that small changes cancel.
    dev = FRAME.assign(meanGrade=before + 0.5 * (-1) ** np.arange(8))
    stored = replace(stored, attached={SEEN_FILE: seen.to_bytes()})
    export(stored, tmp_path / "out", "onnx", int8=True, data={"train": dev, "dev": dev})
    quantised = open_stored(tmp_path / "out")
    after = grades(quantised)
    assert 1e-5 < np.abs(after - before).max() < 0.05
    figures = {
        "edits": 5,
        "rmse_before": 0.5,
        "rmse": np.sqrt(np.square(after - dev.meanGrade)[3:].mean()),
        "largest_change": np.abs(after - before)[3:].max(),
    }
    assert quantised.summary["int8"] == pytest.approx(figures, abs=1e-5)
    row = "| {rmse_before:.4f} | {rmse:.4f} | {largest_change:.4f} |"
    assert row.format(**quantised.summary["int8"]) in (tmp_path / "out/README.md").read_text()
    scorer = open_scorer(quantised)
    alone = [scorer.grade_rows([ROWS.take([row])], None)[0][0] for row in range(len(ROWS))]
    assert_close(np.array(alone), after, 1e-6)


def test_int8_stores_the_embeddings_and_the_kernels_rows_in_8_bits(exported, tmp_path):
    stored, _ = exported("gpt2")
    dev = FRAME.assign(meanGrade=grades(stored) + 0.5 * (-1) ** np.arange(8))
    export(stored, tmp_path / "out", "onnx", int8=True, data={"train": dev, "dev": dev})
    tensors = load(tmp_path / "out/model.onnx").graph.initializer
    architecture = stored.pretrained.architecture
    for shape in (architecture.vocabulary, architecture.size), stored.params["head.support"].shape:
        types = [each.data_type for each in tensors if sorted(each.dims) == sorted(shape)]
        assert set(types) == {TensorProto.INT8}


def test_a_worse_int8_model_is_not_written(exported, tmp_path, monkeypatch):
    stored, _ = exported("roberta")
    dev = FRAME.assign(meanGrade=grades(stored))
    monkeypatch.setattr(int8, "_LARGEST_WEIGHT", 1)
    with pytest.raises(HumorJaxError, match=r"more than 0\.003 worse"):
        export(stored, tmp_path / "out", "onnx", int8=True, data={"train": dev, "dev": dev})
    seen = replace(stored, attached={SEEN_FILE: Seen.of(ROWS.edits).to_bytes()})
    with pytest.raises(HumorJaxError, match="trained on all"):
        export(seen, tmp_path / "out", "onnx", int8=True, data=DATA)
    assert not list(tmp_path.iterdir())


def test_a_graph_that_grades_otherwise_is_not_written(exported, tmp_path, monkeypatch):
    """Without its data, a model is checked on the sample's headlines."""
    stored, folder = exported("modernbert")
    monkeypatch.chdir(folder)  # Where the names of its files are taken.
    forward = heads.Kernel.forward
    monkeypatch.setattr(heads.Kernel, "forward", lambda head, x: forward(head, x) + 2e-4)
    with pytest.raises(HumorJaxError, match=r"differ from the model's by up to 0\.0002"):
        export(stored, tmp_path / "out", "onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_converted_is_refused_by_name(runs, cli, tmp_path, monkeypatch):
    refused = cli("export", runs("baseline"), tmp_path / "out", "--format=onnx", status=2)
    assert "encoder.kind=none" in refused.err
    assert "--format onnx" in cli("export", runs("baseline"), tmp_path, "--int8", status=2).err
    monkeypatch.setattr(Huber, "grades", lambda loss, outputs: 2 * outputs[..., 0])
    with pytest.raises(HumorJaxError, match=r"train\.loss=huber"):
        export(random_model("bert", train__loss="huber"), tmp_path / "out", "onnx")
    monkeypatch.delitem(heads.HEADS, Contrast)
    with pytest.raises(HumorJaxError, match=r"head\.kind=contrast"):
        export(random_model("bert"), tmp_path / "out", "onnx")
