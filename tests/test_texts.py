"""Whole texts, labels and preferences, from a file to every way of using the model."""

import io
import json
import runpy
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.sources import SAMPLE
from humor_jax.runs.stored import open_stored
from tests.support import DEV, assert_close, small

WHO = ["the mayor", "my dentist", "a banker", "our coach", "the senator", "a pilot", "her boss"]
WHAT = ["opens", "paints", "sells", "bans", "loses", "finds", "visits", "buys"]
FUNNY, DULL = ["a dancing pickle", "ten dancing pickles"], ["the tax report", "two tax reports"]
TEXTS = np.array([" ".join(words) for words in product(WHO, WHAT, [*FUNNY, *DULL])])
IS_FUNNY = np.array(["pickle" in text for text in TEXTS])
FRAMES = {
    "rating": pd.DataFrame({"key": np.arange(len(TEXTS)) + 500, "joke": TEXTS})
    .assign(stars=np.where(IS_FUNNY, 8, 5) + np.random.RandomState(0).rand(len(TEXTS)).round(1))
    .assign(stars=lambda frame: frame.stars.where(frame.key % 20 > 0)),
    "label": pd.DataFrame({"text": TEXTS, "label": IS_FUNNY.astype(int)}),
    "preference": pd.DataFrame({"chosen": TEXTS[IS_FUNNY], "rejected": TEXTS[~IS_FUNNY]}),
}
MAPPED = {"data.columns": {"id": "key", "text": "joke", "grade": "stars"}, "data.scale": [1, 10]}
NEW = ["my aunt wants a dancing pickle", "my aunt wants the tax report"]
KERNEL = {"kernel.widths": [2], "kernel.ridges": [0.3]}


@pytest.fixture(scope="module")
def trained(encoders, tmp_path_factory):
    """A run of `jokes` on each kind of target, and the file that it was trained on."""
    folder = tmp_path_factory.mktemp("texts")

    def get(target):
        file, run = folder / f"{target}.csv", folder / target
        if not run.exists():
            FRAMES[target].to_csv(file, index=False)
            keys = small("jokes", encoders, data__folds=3) | KERNEL
            keys |= MAPPED if target == "rating" else {}
            humor_jax.train("jokes", data=file, out=run, overrides=keys)
        return run, file

    return get


def predictions(text):
    return pd.read_csv(io.StringIO(text))


def test_a_model_remembers_its_columns_and_its_scale(trained, cli):
    (run, file), frame = trained("rating"), FRAMES["rating"]
    model = humor_jax.load(run)
    assert model.summary["data"]["ungraded_rows"] == frame.stars.isna().sum() == 12
    assert model.summary["folds"]["mean"]["rmse"] < frame.stars.std() / 2

    found = predictions(cli("predict", run, file, "--interval").out)
    assert found.id.tolist() == frame.key.tolist() == model.predict(frame).id.tolist()
    assert_close(found.pred.to_numpy(), model.score(list(TEXTS)), 1e-4)
    assert 0.6 < ((found.low <= frame.stars) & (frame.stars <= found.high)).mean() < 1

    figures = json.loads(cli("evaluate", run, file, "--json").out)
    assert figures["rmse"] == pytest.approx(model.summary["dev"]["rmse"], abs=0.02)
    assert figures["left_out"] == model.summary["data"]["train_rows"]
    assert figures["ungraded"] == 12


@pytest.mark.slow
def test_predictions_alone_are_judged_by_the_columns_that_set_names(cli, tmp_path):
    frame = FRAMES["rating"].dropna()
    for split, rows in ("train", frame[:100]), ("dev", frame[100:]):
        rows.to_csv(tmp_path / f"{split}.csv", index=False)
    answers = pd.DataFrame({"id": frame.key, "pred": frame.stars + 0.5})[100:]
    answers.to_csv(file := tmp_path / "theirs.csv", index=False)
    keys = [f"--set=data.columns.{key}={name}" for key, name in MAPPED["data.columns"].items()]

    for gold in [tmp_path / "dev.csv"], ["--data", tmp_path]:
        printed = cli("evaluate", "--predictions", file, *gold, *keys, "--json").out
        assert json.loads(printed)["rmse"] == pytest.approx(0.5)
    (part,) = humor_jax.report({"theirs": file}, data=tmp_path, overrides=MAPPED)["subtasks"]
    assert part["metrics"]["theirs"]["rmse"]["value"] == pytest.approx(0.5)
    assert "0.500" in cli("report", file, "--data", tmp_path, *keys, "-o", "-").out

    wrong = cli("evaluate", "--predictions", file, "--set=train.seed=1", status=2)
    assert "train.seed cannot be set here" in wrong.err


def test_texts_are_scored_ranked_and_explained(trained, cli):
    run, _ = trained("rating")
    model = humor_jax.load(run)
    assert [text for text, _ in model.rank(NEW[::-1])] == NEW
    printed = [line.split("\t") for line in cli("score", run, *NEW).out.splitlines()]
    assert [text for _, text in printed] == NEW
    assert_close(np.float32([grade for grade, _ in printed]), model.score(NEW), 1e-4)
    (line,) = model.explain(NEW[0], allow_offensive=True)
    assert [word["word"] for word in line["words"]] == NEW[0].split()
    shorter = model.score("my aunt wants a dancing")[0]
    assert line["words"][-1]["effect"] == pytest.approx(line["grade"] - shorter, abs=1e-4)
    assert all(other["text"] in TEXTS for other in line["nearest"])


def test_a_text_may_be_as_long_as_the_encoder_allows(trained):
    run, _ = trained("rating")
    model, tokenizer = humor_jax.load(run), open_stored(run).pretrained.tokenizer
    longest = "the"
    while len(tokenizer.ids([longest + " the"])[0]) + 2 <= tokenizer.max_length:
        longest += " the"
    assert_close(model.score([longest, *NEW])[1:], model.score(NEW), 1e-4)
    with pytest.raises(HumorJaxError, match=r"Text 1: the text 'the the .* the encoder takes"):
        model.score(longest + " the")


@pytest.mark.slow
def test_labels_get_probabilities(trained):
    model, frame = humor_jax.load(trained("label")[0]), FRAMES["label"]
    assert model.summary["folds"]["mean"]["f1"] > 0.9
    funny, dull = model.score(NEW)
    assert 0 < dull < 0.5 < funny < 1
    assert model.evaluate(frame)["accuracy"] == model.summary["dev"]["accuracy"] > 0.9
    with pytest.raises(HumorJaxError, match="An interval is for ratings"):
        model.predict(frame, interval=True)


def test_a_kernels_probabilities_are_calibrated_on_noise(encoders, tmp_path):
    """So small a ridge fits the noise, and only held-out scores show that they mean nothing."""
    frame = FRAMES["label"].assign(label=np.random.RandomState(0).rand(len(TEXTS)) < 0.25)
    keys = small("jokes", encoders) | KERNEL | {"kernel.ridges": [0.01]}
    model = humor_jax.train("jokes", data=frame, out=tmp_path, overrides=keys)
    assert np.abs(model.score(list(TEXTS)) - 0.25).mean() < 0.1


def test_preferences_are_judged_by_accuracy(trained, cli):
    run, file = trained("preference")
    model = humor_jax.load(run)
    assert model.summary["dev"].keys() == {"accuracy"} and model.summary["interval"] is None
    assert min(model.summary["dev"]["accuracy"], model.summary["folds"]["mean"]["accuracy"]) > 0.9
    assert model.summary["data"]["train_rows"] + model.summary["data"]["dev_rows"] == 112
    assert (predictions(cli("predict", run, file).out).pred == 1).mean() > 0.9
    assert model.rank(NEW)[0][0] == NEW[0]


@pytest.mark.parametrize("recipe", ["baseline", "jokes-large"])
def test_the_chosen_texts_place_is_no_evidence(recipe, encoders, tmp_path):
    shuffled = np.random.RandomState(0).permutation(TEXTS)
    frame = pd.DataFrame(shuffled.reshape(-1, 2), columns=["chosen", "rejected"])
    keys = {} if recipe == "baseline" else small(recipe, encoders) | KERNEL
    model = humor_jax.train(recipe, data=frame, out=tmp_path, overrides=keys | {"data.folds": 3})
    figures = [model.summary["dev"]["accuracy"], model.summary["folds"]["mean"]["accuracy"]]
    assert figures == pytest.approx([0.5, 0.5], abs=0 if recipe == "baseline" else 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["label", "preference"])
def test_gradient_training_takes_the_targets_loss(target, encoders, tmp_path):
    keys = small("duluth-roberta-edit", encoders, train__learning_rate=0.01, train__batch_size=16)
    lines = []
    model = humor_jax.train(
        "duluth-roberta-edit",
        data=FRAMES[target],
        out=tmp_path,
        overrides=keys | {"train.validations_per_epoch": 1},
        callbacks=[lines.append],
    )
    assert open_stored(tmp_path).config.train.loss == ("logistic", "pairwise")[target != "label"]
    assert model.summary["dev"]["accuracy"] > 0.9
    assert model.score(NEW)[0] > model.score(NEW)[1]


def test_pairs_of_edits_need_only_a_label(pairs, encoders, tmp_path):
    frame = pd.read_csv(pairs / "train.csv")
    frame["label"] = 1 + (frame.pop("meanGrade2") > frame.pop("meanGrade1"))
    keys = small("fast", encoders, data__funlines=False) | KERNEL
    data = {"train": frame[:60], "dev": frame[60:]}
    model = humor_jax.train("fast", data=data, out=tmp_path / "run", overrides=keys)
    assert model.summary["dev"].keys() == {"accuracy"}
    assert (model.predict(frame[:60]).pred == frame.label[:60]).mean() > 0.8


@pytest.mark.parametrize("target", FRAMES)
def test_stacks_and_reports(target, trained, cli, tmp_path):
    (run, file), base, stack = trained(target), tmp_path / "base", tmp_path / "stack"
    keys = (MAPPED if target == "rating" else {}) | {"data.folds": 3}
    humor_jax.train("baseline", data=file, out=base, overrides=keys)
    cli("ensemble", run, base, "--out", stack)
    alone, stacked = (predictions(cli("predict", path, file).out).pred for path in (run, stack))
    assert (stacked - alone).abs().mean() < (0.25 if target == "rating" else 0.05)
    # A constant may get any weight, since the bias makes up for it. It must add nothing.
    summary = humor_jax.load(stack).summary
    assert summary["members"]["base"]["without"] == pytest.approx(summary["dev"], abs=0.01)

    found = humor_jax.report([run, stack], out=tmp_path / "report.html")
    ((part,), name) = found["subtasks"], "rmse" if target == "rating" else "accuracy"
    values = {system: own[name]["value"] for system, own in part["metrics"].items()}
    assert values[target] == pytest.approx(humor_jax.load(run).evaluate()[name], abs=1e-4)
    assert values["stack"] == pytest.approx(values[target], abs=0.05)
    assert all(pair["real"] for pair in part["comparisons"] if pair["behind"] == "(baseline)")
    assert target != "preference" or values["(baseline)"] == 0.5
    assert "Subtask" not in (tmp_path / "report.html").read_text()


def test_an_ensemble_recipe_refits_on_texts_and_is_found_finished(cli, tmp_path):
    """No member gets any weight, and the ensemble still knows how its files are read."""
    (file := tmp_path / "rows.csv").write_text(FRAMES["rating"].to_csv(index=False))
    recipe = {"members": {name: {"extends": "baseline"} for name in "ab"}}
    keys = MAPPED | {"data.refit": True}
    for _ in range(2):
        humor_jax.train(recipe, data=file, out=tmp_path / "run", overrides=keys)
    found = predictions(cli("predict", tmp_path / "run", file).out)
    assert found.id[0] == 500
    assert found.pred.to_numpy() == pytest.approx(FRAMES["rating"].stars.mean(), abs=0.3)


def test_a_sweep_reads_each_rows_own_columns(tmp_path):
    frame = FRAMES["rating"].assign(funny=IS_FUNNY)
    rows = [
        {"name": name, "recipe": "baseline", "set": {"data.columns.grade": name}}
        for name in ("stars", "funny")
    ]
    grid = {"recipes": rows, "set": {"data.columns.text": "joke"}}
    table = humor_jax.sweep(grid, data=frame, out=tmp_path, workers=1).table.set_index("row")
    assert table.dev_rmse["stars"] == pytest.approx(frame.stars.std(), abs=0.2)
    assert table.dev_accuracy["funny"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("target", "kind"),
    [("rating", "stablehlo"), ("label", "safetensors"), ("rating", "onnx"), ("label", "onnx")],
)
def test_exports_read_the_same_files(target, kind, trained, cli, tmp_path, monkeypatch, capsys):
    if kind == "onnx":
        pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    (run, file), folder = trained(target), tmp_path / "export"
    cli("export", run, folder, "--format", kind)
    expected = predictions(cli("predict", run, file).out)
    assert_close(
        predictions(cli("predict", folder, file).out).to_numpy(), expected.to_numpy(), 1e-3
    )
    card = (folder / "README.md").read_text()
    assert ("from 1 to 10" if target == "rating" else "the probability that") in card
    assert "Senate" not in card
    if kind == "onnx":
        monkeypatch.setattr(sys, "argv", ["score.py", str(file)])
        runpy.run_path(str(folder / "score.py"), run_name="__main__")
        assert_close(predictions(capsys.readouterr().out).to_numpy(), expected.to_numpy(), 1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"views.feature": "context"}, "views.feature=context needs an edit"),
        ({"views.feature": "original"}, "views.feature=original needs an edit"),
        ({"views.marked": True}, "views.marked needs an edit"),
        ({"views.template": "{span}: {headline}"}, "views.template other than"),
        ({"train.loss": "pairwise"}, "pairwise needs edits of one headline"),
        ({"train.loss": "judges"}, "judges needs ratings"),
        ({"data.target": "preference"}, "holds no pairs"),
    ],
)
def test_what_needs_an_edit_is_refused_by_name(changes, message, encoders, tmp_path):
    keys = small("duluth-roberta-edit", encoders) | changes
    with pytest.raises(HumorJaxError, match=message):
        humor_jax.train("duluth-roberta-edit", data=FRAMES["label"], out=tmp_path, overrides=keys)


def test_a_model_refuses_the_other_kind_of_row(trained, runs, cli, tmp_path):
    (run, file), of_edits = trained("label"), runs("baseline")
    model = humor_jax.load(run)
    assert "suggest needs a model of edits" in cli("suggest", run, "A bill", status=2).err
    assert "holds whole texts" in cli("predict", of_edits, file, status=2).err
    assert "at least one edit" in cli("score", of_edits, "A bill", status=2).err
    assert "the same thing" in cli("ensemble", run, of_edits, "--out", tmp_path, status=2).err
    with pytest.raises(HumorJaxError, match="with no edits"):
        model.score("a <b/>", "c")


@pytest.mark.parametrize("target", FRAMES)
def test_a_model_of_texts_grades_edited_headlines(target, trained, cli):
    run, model = trained(target)[0], humor_jax.load(trained(target)[0])
    grades = model.score([edit.edited for edit in DEV.edits])
    found = predictions(cli("predict", run, SAMPLE / "dev.csv").out)
    assert_close(found.pred.to_numpy(), grades, 1e-4)
    for where in [SAMPLE / "dev.csv"], ["--data", SAMPLE]:
        figures = json.loads(cli("evaluate", run, *where, "--json").out)
        assert figures.keys() == {"spearman", "pearson"}
        assert figures["pearson"] == pytest.approx(
            np.corrcoef(grades, DEV.grades.T)[0, 1], abs=1e-3
        )


def test_a_prompt_is_learned_remembered_and_not_read_by_other_models(trained, encoders, tmp_path):
    prompts = [f"{text} so" for text in TEXTS]
    frame = pd.DataFrame({"setup": prompts, "text": "the end", "label": IS_FUNNY})
    keys = small("jokes", encoders) | KERNEL | {"data.columns.prompt": "setup"}
    model = humor_jax.train("jokes", data=frame, out=tmp_path, overrides=keys)
    assert model.summary["dev"]["accuracy"] > 0.8
    expected = model.score(["the end"] * 4, prompts=prompts[:4])
    assert_close(model.predict(frame[:4]).pred.to_numpy(), expected)
    with pytest.raises(HumorJaxError, match="no column setup"):
        model.predict(frame[["text"]])
    plain, new = humor_jax.load(trained("label")[0]), pd.DataFrame({"prompt": "why", "text": NEW})
    assert_close(plain.predict(new).pred.to_numpy(), plain.score(NEW))


def test_long_texts_are_left_out_of_training_and_refused_by_name_in_predict(encoders, tmp_path):
    frame = FRAMES["label"].copy()
    frame.loc[:19, "text"] = "the " * 600 + frame.text[:20]
    keys = small("jokes", encoders) | KERNEL
    model = humor_jax.train("jokes", data=frame, out=tmp_path / "all", overrides=keys)
    assert model.summary["data"]["left_out"] == {"too_long": 20}
    figures = model.evaluate(frame)
    assert (figures["too_long"], figures["accuracy"]) == (20, model.summary["dev"]["accuracy"])
    with pytest.raises(HumorJaxError, match=r"row 2: the text 'the the"):
        model.predict(frame.iloc[[30, 0]])
    with pytest.raises(HumorJaxError, match=r"More than half .* data\.max_tokens"):
        humor_jax.train("jokes", data=frame[:30], out=tmp_path / "most", overrides=keys)
