"""No figure may use a row that the model has trained on."""

import json

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.schema import DataConfig
from humor_jax.data.folds import Folds
from humor_jax.data.rows import rows_from_frame
from humor_jax.data.seen import SEEN_FILE, Seen, digest
from humor_jax.data.sources import SAMPLE, open_source
from humor_jax.data.splits import headline_numbers, hold_out, load_splits
from humor_jax.preprocessing import Edit, parse_text
from humor_jax.runs.held_out import seen_by, unseen_rows, unseen_split
from humor_jax.runs.stored import open_stored
from tests.support import DEV, TRAIN, small

TRAIN_FRAME, DEV_FRAME = (pd.read_csv(SAMPLE / f"{name}.csv") for name in ("train", "dev"))
FINETUNE = "duluth-roberta-finetune"


def rows(frame):
    return rows_from_frame(frame, "rows", graded=True)


def paired(first, second):
    sides = (side[["original", "edit", "meanGrade"]] for side in (first, second))
    return pd.concat(
        [side.reset_index(drop=True).add_suffix(str(i)) for i, side in enumerate(sides, 1)], axis=1
    )


def headlines(table):
    return {edit.headline for edit in table.edits}


MIXED = paired(TRAIN_FRAME, TRAIN_FRAME.sample(frac=1, random_state=0))


def baseline(out, data, **keys):
    overrides = {f"data.{key}": value for key, value in keys.items()}
    humor_jax.train("baseline", data=data, out=out, overrides=overrides)
    return open_stored(out)


def test_an_edit_is_known_however_it_is_written():
    seen = Seen.of([Edit("Trump 's ", "budget", " fails", "nap")])
    assert seen == Seen.of([Edit("TRUMP\u2019s ", "budget fails.", "", "Nap  fails")])
    assert seen != Seen.of([Edit("Trump 's ", "budget", " fails", "map")])
    assert Seen.from_bytes(Seen.of(TRAIN.edits).to_bytes()).holds(TRAIN).all()
    assert not Seen.of(TRAIN.edits).holds(DEV).any()


@pytest.mark.parametrize(
    "text", ["Why not, Bob", "\u4e3a\u4ec0\u4e48", "\u0915\u093f\u0924\u093e\u092c", "42"]
)
@pytest.mark.parametrize(
    "mark", ["!", "?!", " \U0001f602", "\u200e", "\u2764\ufe0f", "\u2122", "\u3164", "\u3002", "_"]
)
def test_a_repost_is_the_same_text(text, mark):
    assert digest(mark + text.upper() + mark) == digest(text)


def test_different_texts_stay_different_in_any_script_or_in_none():
    texts = [
        "\u0915\u093f",
        "\u0915\u093e",
        "\u4e3a",
        "\u4ec0",
        "\U0001f602",
        "\U0001f600",
        "?",
        "!",
    ]
    assert len(set(map(digest, texts))) == len(texts)
    assert digest("\U0001f602 \u200e") == digest("\U0001f602")
    assert parse_text("Why?") in Seen.of([parse_text("why")])


def preferences(prompts):
    numbers = range(len(prompts))
    sides = {side: [f"{side} {i}" for i in numbers] for side in ("chosen", "rejected")}
    return rows(pd.DataFrame({"prompt": prompts, **sides}))


def test_rows_that_share_a_prompt_are_held_out_together():
    table = preferences([f"Prompt {i // 4}" + "!" * (i % 2) for i in range(200)])
    train, dev = ({digest(e.prompt) for e in part.edits} for part in hold_out(table))
    assert len(train) + len(dev) == len(train | dev) == 50 and 5 <= len(dev) <= 15
    assert (Folds.of(table, 3).numbers.reshape(50, 8).std(axis=1) == 0).all()


def test_a_prompt_that_most_rows_share_makes_no_group():
    table = preferences(["Tell me a joke."] * 90 + ["Another"] * 10)
    assert len(np.unique(headline_numbers(table))) == 2 * 90 + 1


def rated(first, count):
    numbers = np.arange(first, first + count)
    return pd.DataFrame({"text": [f"joke {n}" for n in numbers], "score": numbers % 7})


@pytest.mark.parametrize("split", ["dev", "test"])
def test_one_file_of_new_rows_is_used_whole(split, tmp_path):
    stored = baseline(tmp_path, rated(0, 100), limit=30)
    repeats = rated(0, 100)[seen_by(stored).holds(rows(rated(0, 100)))][:3]
    found = unseen_split(stored, open_source(pd.concat([repeats, rated(100, 50)])), split)
    assert (len(found.tables[0]), found.left_out) == (50, 3)
    (own,) = unseen_split(stored, open_source(rated(0, 100)), "dev").tables
    assert own.ids == hold_out(rows(rated(0, 100)))[1].ids


@pytest.mark.parametrize("gold", [{"label": 1}, {"label": 2}, {"meanGrade1": 2, "meanGrade2": 1}])
def test_a_constant_scores_chance_whichever_side_is_the_funnier(gold):
    frame = MIXED.drop(columns=["meanGrade1", "meanGrade2"]).assign(**gold)
    figures = rows(frame).evaluate(np.ones(2 * len(frame)))
    assert (figures["accuracy"], figures.get("reward", 0)) == (0.5, 0)
    assert set(rows(frame).predictions(np.ones(2 * len(frame)))) == {1}


@pytest.mark.parametrize(
    "frame",
    [TRAIN_FRAME.sort_values("edit"), TRAIN_FRAME[40:], paired(TRAIN_FRAME, TRAIN_FRAME), MIXED],
    ids=["sorted", "fewer", "pairs", "pairs of two headlines"],
)
def test_what_is_held_out_depends_on_the_headline_alone(frame):
    for own, usual in zip(hold_out(rows(frame)), hold_out(TRAIN), strict=True):
        assert headlines(own) and headlines(own) <= headlines(usual)
    fold_of = dict(zip(TRAIN.edits, Folds.of(TRAIN, 3).of_edits, strict=True))
    folds = Folds.of(rows(frame), 3)
    assert folds.of_edits.tolist() == [fold_of[edit] for edit in folds.train.edits]
    for fold in folds.used:
        assert fold not in {fold_of[edit] for edit in folds.training_rows(fold).edits}


def test_any_two_headlines_give_a_train_and_a_dev():
    for first in range(0, 60, 6):
        assert [len(part) for part in hold_out(TRAIN.take([first, first + 80]))] == [1, 1]


def test_dev_loses_its_training_rows_whatever_the_limit_and_funlines():
    data = {"train": TRAIN_FRAME, "dev": pd.concat([TRAIN_FRAME[:9], DEV_FRAME])}
    source = open_source(data | {"funlines": DEV_FRAME[:5]})
    for keys in {}, {"limit": 3, "dev_limit": 1000}, {"funlines": True}:
        splits = load_splits(source, DataConfig(**keys))
        assert (splits.dev.edits, splits.dev_left_out) == (DEV.edits, 9)
        assert not set(splits.train.edits) & set(DEV.edits)
    with pytest.raises(HumorJaxError, match="none is left to validate on"):
        load_splits(open_source({"train": TRAIN_FRAME, "dev": TRAIN_FRAME[::-3]}), DataConfig())


def test_a_refit_and_its_export_know_every_row_and_hold_no_text(tmp_path, cli):
    baseline(tmp_path / "run", SAMPLE, refit=True)
    cli("export", tmp_path / "run", tmp_path / "export")
    export, new = open_stored(tmp_path / "export"), DEV_FRAME.assign(edit="novel")[:7]
    assert len(export.attached[SEEN_FILE]) == 8 * len({*TRAIN.edits, *DEV.edits})
    with pytest.raises(HumorJaxError, match="every row"):
        unseen_rows(export, [rows(DEV_FRAME[::-1])])
    found = unseen_rows(export, [rows(pd.concat([DEV_FRAME[7:10], new])), rows(MIXED)])
    assert (found.left_out, found.indices[0].tolist()) == (3 + len(MIXED), list(range(3, 10)))
    half_seen = rows(paired(new, pd.concat([new[1:], DEV_FRAME[:1]])))
    assert unseen_rows(export, [half_seen]).left_out == 1


def test_sorting_the_training_file_afterwards_changes_no_figure(tmp_path, cli):
    TRAIN_FRAME.to_csv(tmp_path / "rows.csv", index=False)
    stored = baseline(tmp_path / "run", tmp_path / "rows.csv")
    TRAIN_FRAME.sort_values("edit").to_csv(tmp_path / "rows.csv", index=False)
    figures = json.loads(cli("evaluate", tmp_path / "run", "--json").out)
    assert figures["rmse"] == pytest.approx(stored.summary["dev"]["rmse"])


def test_a_stack_uses_only_rows_that_no_member_saw(tmp_path, cli):
    baseline(tmp_path / "a", SAMPLE)
    baseline(tmp_path / "b", {"train": DEV_FRAME[:10], "dev": DEV_FRAME[10:]})
    cli("ensemble", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "e", "--method", "average")
    both = open_stored(tmp_path / "e")
    assert both.summary["dev_rows_left_out"] == 10
    assert unseen_split(both, open_source(SAMPLE), "dev").tables[0].edits == DEV.edits[10:]


def test_seen_rows_are_inherited_from_a_start_and_from_a_trained_encoder(
    runs, encoders, tmp_path, cli
):
    more = {"train": {"init_from": str(runs(FINETUNE))}}
    with pytest.raises(HumorJaxError, match="none is left to validate on"):
        humor_jax.train(more, data={"train": DEV_FRAME, "dev": TRAIN_FRAME}, out=tmp_path / "no")
    with pytest.raises(HumorJaxError, match=r"data\.folds has none"):
        humor_jax.train(more, data=SAMPLE, out=tmp_path / "no", overrides={"data.folds": 2})

    cli("export", runs(FINETUNE), tmp_path / "export")
    overrides = small("fast", encoders, encoder__name=tmp_path / "export", data__folds=2)
    data = {
        "train": pd.concat([TRAIN_FRAME[:4], DEV_FRAME[:30]]),
        "dev": pd.concat([TRAIN_FRAME[-6:], DEV_FRAME[30:]]),
    }
    summary = humor_jax.train("fast", data=data, out=tmp_path / "run", overrides=overrides).summary
    assert (summary["data"]["dev_rows_left_out"], summary["folds"]["rows_left_out"]) == (6, 4)
    assert seen_by(open_stored(tmp_path / "run")) == Seen.of(TRAIN.edits + DEV.edits[:30])


def test_the_figure_over_folds_does_not_fall_as_they_are_added():
    grades = np.full(len(TRAIN), TRAIN.grades.mean())
    for count in 2, len(headlines(TRAIN)):
        summary, _ = Folds.of(TRAIN, count).report(grades)
        assert summary["mean"]["rmse"] == pytest.approx(TRAIN.grades.std())


def test_a_model_no_better_than_the_baseline_says_so(encoders, tmp_path, cli):
    TRAIN_FRAME.to_csv(tmp_path / "train.csv", index=False)
    DEV_FRAME.assign(meanGrade=TRAIN.grades.mean()).to_csv(tmp_path / "dev.csv", index=False)
    for recipe, settings in (
        ("baseline", []),
        ("fast", ["--set", f"encoder.name={encoders['bert']}"]),
    ):
        printed = cli("train", recipe, "--data", tmp_path, "--out", tmp_path / recipe, *settings)
        assert ("no better than the constant baseline" in printed.err) == (recipe == "fast")
