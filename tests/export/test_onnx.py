"""ONNX exports against the JAX models that they were made from."""

import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")
pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.api.exports import export
from humor_jax.batching.views import make_views
from humor_jax.data.headlines import SPAN, parse_edit
from humor_jax.data.rows import rows_from_frame
from humor_jax.data.seen import SEEN_FILE, Seen
from humor_jax.export import onnx
from humor_jax.export.in_torch import heads, int8
from humor_jax.inference import standalone
from humor_jax.inference.scorers import open_scorer
from humor_jax.models.heads.contrast import Contrast
from humor_jax.models.losses import Huber
from humor_jax.runs.stored import StoredEnsemble, open_stored
from tests.export.models import DATA, FRAME, random_model
from tests.support import GOLDEN, ROOT, assert_close

ROWS = rows_from_frame(FRAME, "The frame", graded=True)
FROZEN = {"encoder__frozen": True}
KERNEL = FROZEN | {"head__kind": "kernel"}
BANDS = [{"pool": pool, "depth": [0, 0.5]} for pool in ("span", "headline", "last")]
TEMPLATE = "{original}\n{span}:{edit} {headline}."
# Between them, every head, every kind of view and every way from outputs to a grade.
MODELS = {
    "bert": {"head__kind": "focus", "views": {"feature": "original", "joint": True}},
    "roberta": {"data__features": ["year", "size"]},
    "distilbert": {"head__kind": "average", "train__loss": "judges", "views__feature": "edit"},
    "xlm-roberta": FROZEN | {"views": {"feature": "original", "marked": True}},
    "modernbert": KERNEL | {"views__marked": True, "data__features": ["size"]},
    "gpt2": KERNEL | {"head__bands": BANDS, "views": {"feature": "edit", "template": TEMPLATE}},
    "llama": {"head__kind": "focus", "views__feature": "original"},
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A family's model and its float32 export."""
    folder, models = tmp_path_factory.mktemp("onnx"), {}

    def both(family):
        if family not in models:
            models[family] = random_model(family, **MODELS[family])
            export(models[family], folder / family, "onnx", data=DATA)
        return models[family], folder / family

    return both


def grades(stored):
    (found,) = open_scorer(stored).grade_rows([ROWS], None)
    return found


def script(folder, file, monkeypatch, capsys):
    """What score.py prints."""
    monkeypatch.setattr(sys, "argv", ["score.py", str(file)])
    monkeypatch.setattr(standalone, "__file__", str(folder / "score.py"))
    standalone.main()
    return capsys.readouterr().out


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


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize(
    "views",
    [
        {"feature": "context", "marked": True, "template": "a: {headline}!"},
        {"feature": "original", "marked": True, "template": "{span}{headline}{edit}"},
        {"feature": "original", "marked": True, "joint": True},
    ],
)
def test_the_scripts_tokens_are_ours(family, views, exported):
    stored, folder = exported(family)
    if stored.pretrained.architecture.causal and views["feature"] == "context":
        views = views | {"feature": "edit"}
    views = type(stored.config.views)(**views)
    model = standalone.Model(folder)
    model.settings = onnx.settings(
        replace(stored, config=stored.config.model_copy(update={"views": views}))
    )
    ours = make_views(ROWS.edits, views, stored.pretrained.tokenizer)
    for row, spans in zip(FRAME.itertuples(), ours.spans[ours.examples], strict=True):
        inputs = standalone.padded([model.views(standalone.parse(row.original, row.edit))])
        for (sequence, *bounds), (place, *theirs) in zip(spans, inputs["spans"][0], strict=True):
            own, real = slice(*ours.offsets[sequence : sequence + 2]), inputs["mask"][place] == 1
            assert theirs == bounds
            assert inputs["tokens"][place, real].tolist() == ours.tokens[own].tolist()
            assert inputs["types"][place, real].tolist() == ours.types[own].tolist()


@pytest.mark.parametrize("family", MODELS)
def test_spans_are_the_same_without_offsets_as_in_tokenizers_1(family, exported):
    model = standalone.Model(exported(family)[1])
    expected = [model.views(edit) for edit in ROWS.edits]
    model.tokenizer.has_offsets = False
    assert [model.views(edit) for edit in ROWS.edits] == expected


def test_the_script_finds_spans_as_we_do():
    assert standalone.SPAN == SPAN


@pytest.mark.parametrize("tag", ["<br/>", " <BR /> ", "<hr/>", '<img src="a.png"/>', "\u00a0"])
def test_the_script_reads_a_headline_as_we_do(tag):
    headline = f"Senate{tag}passes <budget/> bill"
    assert standalone.parse(headline, "nap") == parse_edit(headline, "nap")


def test_an_ensembles_script_needs_only_its_three_packages(exported, tmp_path):
    members = {"tuned": exported("roberta")[0], "kernel": open_stored(exported("modernbert")[1])}
    weights = {"kernel": 0.5, "tuned": 0.3}
    summary = {"dev": {"rmse": 0.5}, "weights": weights, "bias": 0.2}
    export(StoredEnsemble.of(summary, members.get), tmp_path / "out", "onnx", data=DATA)
    expected = 0.2 + sum(weight * grades(members[name]) for name, weight in weights.items())
    assert_close(grades(open_stored(tmp_path / "out")), expected)

    for name in "humor_jax", "jax", "torch", "transformers", "pandas", "onnx", "safetensors":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, tmp_path / "out/score.py", tmp_path / "rows.csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    answers = pd.read_csv(io.BytesIO(printed))
    assert list(answers) == ["id", "pred"] and answers.id.tolist() == list(range(1, 9))
    assert_close(answers.pred.to_numpy(), expected)


@pytest.mark.parametrize(
    ("delimiter", "encoding", "newline"),
    [(",", "utf-8", "\n"), (";", "utf-8-sig", "\r\n"), ("\t", "utf-16", "\r")],
)
def test_the_script_prints_what_predict_does(
    delimiter, encoding, newline, exported, cli, tmp_path, monkeypatch, capsys
):
    _, folder = exported("distilbert")
    single = FRAME.rename(columns={"edit": " Edit"}).assign(ID=[f"0{n},é" for n in range(8)])
    pairs = FRAME.add_suffix("1").join(FRAME[::-1].reset_index(drop=True).add_suffix("2"))
    for frame in single, pairs:
        text = frame.to_csv(index=False, sep=delimiter, lineterminator=newline) + newline
        (tmp_path / "rows.csv").write_bytes(text.encode(encoding))
        expected = cli("predict", folder, tmp_path / "rows.csv").out
        assert script(folder, tmp_path / "rows.csv", monkeypatch, capsys) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"original,edit\na <b/>,c\na b,c", "row 2: the headline must mark exactly one span"),
        (b"original,edit\na <b/>,", "row 1: the edit is empty"),
        (b"original,edit\na <b/>, said c,d", "line 2 has more cells"),
        (b"original,edit\nA <b/> d.,a c d", "row 1: the edit repeats the headline"),
        (b"original,word\na <b/>,c", "no column edit"),
        (b"original,edit\ncaf\xe9 <b/>,c", "not UTF-8"),
        (b"original,edit\n" + b"a " * 70 + b"<b/>,c", "makes 73 tokens; the encoder takes 64"),
        (b"", "no rows"),
    ],
)
def test_the_script_names_what_is_wrong(content, message, exported, tmp_path, monkeypatch, capsys):
    (tmp_path / "rows.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        script(exported("distilbert")[1], tmp_path / "rows.csv", monkeypatch, capsys)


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
    assert_close(standalone.Model(tmp_path / "both").grades(ROWS.edits), grades(stored))
    embeddings = humor_jax.load(folder).embed(FRAME.original, FRAME.edit)
    assert_close(embeddings, open_scorer(stored).embeddings(ROWS.edits))
    for arguments in ["--format=safetensors"], ["--format=onnx", "--int8"]:
        assert "ONNX export" in cli("export", folder, tmp_path / "x", *arguments, status=2).err


@pytest.mark.parametrize("family", ["roberta", "gpt2"])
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
