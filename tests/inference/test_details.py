import io
import json
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.data.profile import EXAMPLES_FILE, Examples, Profile
from humor_jax.data.sources import SAMPLE, open_source
from humor_jax.inference.details import calibrated
from humor_jax.inference.intervals import bounds, fit_interval
from humor_jax.runs.stored import open_stored
from tests.support import DEV, ROOT, TRAIN, assert_close

HEADLINE, FINETUNE = "Senate passes <budget/> bill", "duluth-roberta-finetune"
V1 = ROOT / "tests/fixtures/v1"


def test_an_interval_covers_four_fifths_at_every_grade_and_widens_with_the_errors():
    random = np.random.default_rng(0)
    predicted = random.uniform(1, 2, 40_000)
    gold = predicted + random.normal(size=len(predicted)) * 0.2 * predicted
    low, high = bounds(fit_interval(predicted[:4000], gold[:4000]), predicted)
    for half in predicted < 1.5, predicted > 1.5:
        assert ((low <= gold) & (gold <= high))[half].mean() == pytest.approx(0.8, abs=0.02)
    assert (high - low)[predicted > 1.9].mean() == pytest.approx(2 * 1.28 * 0.39, rel=0.07)
    assert fit_interval(predicted[:8], gold[:8]) is None


@pytest.mark.parametrize("recipe", ["fast", FINETUNE, "baseline"])
def test_training_stores_the_interval_of_the_step_that_it_keeps(recipe, runs):
    model = humor_jax.load(runs(recipe))
    found = model.predict(pd.read_csv(SAMPLE / "dev.csv"), interval=True)
    expected = fit_interval(found.pred.to_numpy(), DEV.grades.ravel())
    assert_close(
        [found.low.to_numpy(), found.high.to_numpy()],
        [*bounds(expected, found.pred.to_numpy())],
        1e-3,
    )


def test_score_prints_what_it_always_did_and_says_more_when_asked(runs, cli):
    printed = cli("score", runs("fast"), HEADLINE, "nap")
    plain = "Senate passes budget bill", "Senate passes nap bill"
    (line,) = json.loads(cli("score", runs("fast"), *plain, "--json").out)
    assert printed.out == f"{line['grade']:.6f}\tnap\n" and line["original"] == HEADLINE
    assert f"80% interval {line['low']:.2f} to {line['high']:.2f}" in printed.err
    # The sample has almost no grades near its middle, so interpolating changes little there.
    assert line["percentile"] == pytest.approx(100 * (TRAIN.grades < line["grade"]).mean(), abs=3)


def test_a_percentile_rises_between_the_few_values_that_judges_give():
    grades = [0.6] * 41 + [0.8] * 40 + [1.0] * 20
    profile = Profile(grades=grades, words={}, trigrams=[], limits=(1, 1))
    found = [profile.percentile(grade) for grade in (0.1, 0.6, 0.65, 0.7, 0.79, 2)]
    assert found == [0, 20, 30, 40, 58, 100]  # Half of each tie: 20 at 0.6, and 60.5 at 0.8.


def test_calibration_leaves_out_the_rows_that_the_model_has_seen(runs):
    train, dev = (pd.read_csv(SAMPLE / f"{split}.csv") for split in ("train", "dev"))
    stored = open_stored(runs("baseline"))
    again = calibrated(stored, open_source({"train": train[:9], "dev": pd.concat([dev, train])}))
    assert again.summary["interval"] == pytest.approx(stored.summary["interval"], abs=1e-5)
    assert again.attached == stored.attached


def test_calibrating_on_one_file_uses_all_of_it_and_records_none_of_it(runs, tmp_path):
    humor_jax.load(runs("baseline")).export(tmp_path / "bare")
    bare = open_stored(tmp_path / "bare")
    again = calibrated(bare, open_source(SAMPLE / "dev.csv"))
    assert again.summary["interval"]["rows"] == len(DEV)
    assert again.attached == bare.attached and EXAMPLES_FILE not in again.attached


def test_calibrating_recovers_only_the_rows_that_a_model_trained_on(runs, tmp_path):
    train, dev = (pd.read_csv(SAMPLE / f"{split}.csv") for split in ("train", "dev"))
    humor_jax.load(runs("baseline")).export(tmp_path / "bare")
    source = open_source({"train": pd.concat([train, dev[:20]]), "dev": dev[20:]})
    again = calibrated(open_stored(tmp_path / "bare"), source)
    recorded = Examples.model_validate_json(again.attached[EXAMPLES_FILE])
    assert [edit for edit, _ in recorded.rows] == TRAIN.edits


def test_an_explanation_regrades_without_each_word_and_finds_a_training_edit(runs, cli):
    model, seen = humor_jax.load(runs("fast")), TRAIN.edits[7]
    line, again = model.explain(
        [HEADLINE, seen.marked], ["nap", seen.replacement], allow_offensive=True
    )
    others = ["passes <budget/> bill", "Senate <budget/> bill", HEADLINE, "Senate passes <budget/>"]
    effects = line["grade"] - model.score(others, ["nap", "nap", "budget", "nap"])
    assert [word["word"] for word in line["words"]] == ["Senate", "passes", "nap", "bill"]
    assert [word["effect"] for word in line["words"]] == pytest.approx(effects, abs=1e-5)
    assert [*again["nearest"][0].values()] == [seen.marked, seen.replacement, TRAIN.grades[7, 0]]
    printed = cli("score", runs("fast"), HEADLINE, "nap", "--explain", "--allow-offensive")
    assert "Nearest training edits" in printed.out


def test_headlines_go_into_an_export_only_when_asked(runs, cli, tmp_path):
    cli("ensemble", runs("fast"), runs("baseline"), "--out", tmp_path / "both", "--method=average")
    cli("export", runs("fast"), tmp_path / "bare")
    phrase = TRAIN.edits[0].before.strip().encode()
    assert not any(phrase in path.read_bytes() for path in tmp_path.rglob("*.*"))
    for name in "both", "bare":
        (line,) = humor_jax.load(tmp_path / name).explain(HEADLINE, "nap")
        assert line["nearest"] is None and line["low"] < line["high"] and line["percentile"] >= 0
    cli("export", runs("fast"), tmp_path / "full", "--headlines")
    assert phrase in (tmp_path / "full" / EXAMPLES_FILE).read_bytes()
    refusal = cli("export", tmp_path / "bare", tmp_path / "x", "--headlines", status=2).err
    assert "no training headlines" in refusal


def test_an_earlier_model_says_how_to_get_an_interval_and_gets_one(cli, tmp_path):
    arguments = SAMPLE / "dev.csv", "--interval"
    assert "--calibrate" in cli("predict", V1 / "ensemble", *arguments, status=2).err
    cli("export", V1 / "ensemble", tmp_path / "new", "--calibrate", "--data", SAMPLE)
    found = pd.read_csv(io.StringIO(cli("predict", tmp_path / "new", *arguments).out))
    gold = DEV.grades.ravel()
    covered = (found.low - 1e-5 <= gold) & (gold <= found.high + 1e-5)
    assert list(found) == ["id", "pred", "low", "high"] and 0.8 <= covered.mean() < 0.9


def test_another_script_and_gibberish_are_flagged(runs, cli):
    def flags(model, *arguments):
        return [x["unfamiliar"] for x in json.loads(cli("score", model, *arguments, "--json").out)]

    chinese = "\u53c2\u8bae\u9662\u901a\u8fc7<\u9884\u7b97/>\u6cd5\u6848", "\u5348\u7761"
    for model in runs("fast"), V1 / "export":
        assert flags(model, *chinese)[0].startswith("the headline is unlike")
        assert "means little" in cli("score", model, *chinese).err
        assert flags(model, TRAIN.edits[0].marked, "council") == [None]
    assert flags(runs("fast"), TRAIN.edits[0].marked, "xqzvkj")[0].startswith("the edit is unlike")


def test_predict_reads_standard_input_and_can_skip_bad_rows(runs, cli, monkeypatch):
    long = "\u5348 " * 400 + "<a/>"
    text = f"id,original,edit\na,{HEADLINE},nap\nb,no span,x\nc,{long},x\nd,{HEADLINE},tax\n"
    text += "".join(f"e{i},{HEADLINE},\n" for i in range(20))

    def predict(*more, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return cli("predict", runs(FINETUNE), "-", *more, status=status)

    assert "standard input, row 3" in predict(status=2).err
    printed = predict("--skip-bad-rows")
    found = pd.read_csv(io.StringIO(printed.out))
    assert found.id.tolist() == ["a", "d"] and printed.err.count("Skipped") == 22
    assert "row 4: the headline" in printed.err
    assert_close(
        found.pred.to_numpy(), humor_jax.load(runs(FINETUNE)).score(HEADLINE, ["nap", "tax"])
    )


@pytest.mark.parametrize("recipe", ["fast", FINETUNE])
def test_a_warm_model_compiles_nothing_for_calls_of_any_size(recipe, runs):
    model, compiled = humor_jax.load(runs(recipe), warm=True), []
    edits = [edit for edit in TRAIN.edits if len(edit.original) < 60 and len(edit.word) < 8]
    headlines, words = [edit.marked for edit in edits], ["a"] * len(edits)

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for count in 1, 2, 3, 7, 33, len(edits):
            model.score(headlines[:count], words[:count])
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
