import json

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from humor_jax.inference import scorer
from tests.support import assert_close, history, small

HEADLINE = "Senate passes <budget/> bill"
FRAME, DEV = (pd.read_csv(SAMPLE / f"{split}.csv") for split in ("train", "dev"))


@pytest.fixture
def model(runs):
    return humor_jax.load(runs("duluth-roberta-finetune"))


@pytest.mark.parametrize("recipe", ["duluth-roberta-frozen", "lmml-roberta", "lmml-bilstm"])
def test_a_rows_grade_does_not_depend_on_its_neighbours(runs, recipe, monkeypatch):
    model = humor_jax.load(runs(recipe))
    together = model.predict(FRAME).pred
    assert_close(model.score(FRAME.original[7], FRAME.edit[7])[0], together[7])
    monkeypatch.setattr(scorer, "CHUNK", 64)
    shuffled = FRAME.sample(frac=1, random_state=0)
    shuffled.loc[999] = [999, "~ " * 100 + "<long/>", "one", 0]
    assert_close(model.predict(shuffled).pred[FRAME.index].to_numpy(), together.to_numpy())


def test_rank_puts_the_funniest_first(model):
    edits = ["nap", "tax", "goose"]
    grades = dict(zip(edits, model.score([HEADLINE] * 3, edits).tolist(), strict=True))
    assert model.rank(HEADLINE, edits) == sorted(grades.items(), key=lambda item: -item[1])
    assert model.score([], []).shape == (0,)


def test_any_model_answers_pairs_and_a_tie_is_one(model):
    (best, _), (worst, _) = model.rank(HEADLINE, ["nap", "tax"])
    frame = pd.DataFrame(
        {"edit1": [best, worst, best], "edit2": [worst, best, best]}, index=[5, 6, 7]
    )
    answers = model.predict(frame.assign(original1=HEADLINE, original2=HEADLINE))
    assert answers.to_dict("index") == {
        i + 4: {"id": i, "pred": p} for i, p in enumerate([1, 2, 1], 1)
    }


@pytest.mark.parametrize(
    ("headlines", "edits", "message"),
    [
        ([HEADLINE] * 2, ["a"], "2 headlines but 1"),
        ("x", "a", "no span"),
        (HEADLINE, ["a", np.nan], "Edit 2: expected text, not nan"),
    ],
)
def test_bad_arguments_name_their_cause(model, headlines, edits, message):
    with pytest.raises(humor_jax.HumorJaxError, match=message):
        model.score(headlines, edits)


def test_training_from_frames_with_a_dictionary_and_a_callback(encoders, runs, tmp_path):
    recipe, lines = "duluth-roberta-finetune", []
    model = humor_jax.train(
        {"extends": recipe, **small(recipe, encoders)},
        data={"train": FRAME, "dev": pd.read_csv(SAMPLE / "dev.csv")},
        out=tmp_path,
        callbacks=[lines.append],
    )
    assert lines == history(tmp_path) == history(runs(recipe))
    assert model.summary["data"]["kind"] == "own"


def test_evaluate_gives_what_the_command_prints(model, runs, cli):
    printed = cli("evaluate", runs("duluth-roberta-finetune"), SAMPLE / "dev.csv", "--json")
    assert model.evaluate(DEV) == model.evaluate(SAMPLE / "dev.csv") == json.loads(printed.out)


def test_seen_rows_are_left_out_and_counted_unless_a_training_figure_is_asked_for(runs, cli):
    run, model = runs("baseline"), humor_jax.load(runs("baseline"))
    mixed = pd.concat([FRAME[:30], DEV[::-1]])
    assert model.evaluate(mixed) == pytest.approx(model.evaluate(DEV[::-1]) | {"left_out": 30})
    assert "--split train" in cli("evaluate", run, SAMPLE / "train.csv", status=2).err

    figure = json.loads(cli("evaluate", run, "--split", "train", "--json").out)
    assert figure["rmse"] == pytest.approx(FRAME.meanGrade.std(ddof=0))
    assert figure["training_figure"] is True and figure == model.evaluate(FRAME, split="train")
    assert "training figures" in cli("evaluate", run, "--split", "train").out


def test_the_embedding_is_what_the_head_reads(model, tmp_path):
    from safetensors.numpy import load_file

    model.export(tmp_path / "export")
    head, edits = load_file(tmp_path / "export/head.safetensors"), ["nap", "tax", "nap"]
    grades = model.embed(HEADLINE, edits) @ head["head.output.kernel"] + head["head.output.bias"]
    assert_close(np.clip(grades[:, 0], 0, 3), model.score(HEADLINE, edits))


def test_an_id_that_is_the_index_is_kept(model):
    frame = FRAME[:3].assign(id=["a", "007", "c"]).set_index("id")
    assert model.predict(frame)["id"].tolist() == ["a", "007", "c"]


def test_the_id_comes_from_the_column_of_exactly_that_name(model):
    frame = FRAME[:2].assign(id=[8, 9])
    frame.insert(0, "_id", ["x", "y"])
    assert model.predict(frame)["id"].tolist() == [8, 9]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_grade_that_is_not_finite_is_an_error(runs, value):
    from humor_jax.runs.stored import open_stored

    stored = open_stored(runs("duluth-roberta-finetune"))
    stored.params["head.output.bias"] = np.full(1, value, np.float32)
    with pytest.raises(humor_jax.HumorJaxError, match=r"'nap' .* not finite"):
        humor_jax.Model(stored).score(HEADLINE, "nap")


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda m: m.score(3, "a"), "headlines must be text"),
        (lambda m: m.score(HEADLINE, None), "at least one edit"),
        (lambda m: m.embed(FRAME, FRAME), "edits must be text"),
        (lambda m: m.rank(HEADLINE, 4), "edits must be text"),
        (lambda m: m.score(HEADLINE, "a", prompts="b"), "have no prompt"),
        (lambda m: m.predict([1]), "DataFrame"),
        (lambda m: m.evaluate({}), "DataFrame"),
        (lambda m: m.export(3), "folder must be a path"),
        (lambda m: m.export("x", "pickle"), "safetensors"),
        (lambda m: m.evaluate(split="valid"), "not dev, test or train"),
        (lambda m: humor_jax.load(m), "model must be a path"),
        (lambda m: humor_jax.train(3), "A recipe is"),
        (lambda m: humor_jax.train("baseline", overrides=["a=b"]), "overrides is a dictionary"),
        (lambda m: humor_jax.train("baseline", data=[1]), "data must be"),
        (lambda m: humor_jax.train("baseline", out=3), "out must be a path"),
        (lambda m: humor_jax.train("baseline", callbacks=print), "list of functions"),
    ],
)
def test_a_wrong_type_says_what_is_wanted(model, call, wanted):
    with pytest.raises(humor_jax.HumorJaxError, match=wanted):
        call(model)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fast", "duluth-roberta-frozen", "lmml-roberta"])
def test_a_head_reads_numeric_columns_wherever_it_goes(recipe, encoders, runs, tmp_path, cli):
    dev = pd.read_csv(SAMPLE / "dev.csv")
    train, dev = (frame.assign(hint=1000 + 50 * frame.meanGrade, flat=7) for frame in (FRAME, dev))
    rate = 0.03 if recipe == "lmml-roberta" else 0.01
    longer = {} if recipe == "fast" else {"train__epochs": 8, "train__learning_rate": rate}
    overrides = small(recipe, encoders, data__features=["hint", "flat"], **longer)
    model = humor_jax.train(
        recipe, data={"train": train, "dev": dev}, out=tmp_path / "run", overrides=overrides
    )
    error = model.evaluate(dev)["rmse"]
    assert error == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)
    assert error < 0.8 * humor_jax.load(runs(recipe)).summary["dev"]["rmse"]
    low, high = model.score(HEADLINE, ["nap"] * 2, features={"hint": [1020, 1090], "flat": 7})
    assert low < high
    model.export(tmp_path / "export", "stablehlo")
    assert humor_jax.load(tmp_path / "export").evaluate(dev)["rmse"] == pytest.approx(
        error, abs=1e-5
    )
    assert "also reads hint, flat" in cli("score", tmp_path / "run", HEADLINE, "a", status=2).err
    with pytest.raises(humor_jax.HumorJaxError, match="no column hint"):
        model.predict(FRAME)
    with pytest.raises(humor_jax.HumorJaxError, match="different data"):
        changed = {"train": train.assign(flat=8), "dev": dev}
        humor_jax.train(recipe, data=changed, out=tmp_path / "run", overrides=overrides)
