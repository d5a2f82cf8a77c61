import json

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.data.invented import invent_edits
from humor_jax.data.sources import SAMPLE
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.inference.scorer import Scorer
from humor_jax.runs.stored import open_stored
from humor_jax.stages import distillation
from tests.support import (
    DEV,
    TRAIN,
    as_arguments,
    assert_close,
    assert_identical,
    small,
    stop_after,
)


@pytest.fixture
def student(encoders):
    return small("tiny", encoders, data__funlines=False, train__epochs=1)


@pytest.mark.slow
def test_invented_edits_are_new_and_keep_to_the_real_headlines():
    invented = invent_edits(TRAIN.edits, 300)
    assert len(set(invented)) == 300 and not set(invented) & set(TRAIN.edits)
    assert {edit[:3] for edit in invented} <= {edit[:3] for edit in TRAIN.edits}
    assert {edit.replacement for edit in invented} <= {edit.replacement for edit in TRAIN.edits}
    assert invent_edits(TRAIN.edits, 100) == invented[:100]
    assert invent_edits(TRAIN.edits[:1], 100) == []


@pytest.mark.slow
def test_half_the_invented_edits_take_a_replacement_of_the_same_word():
    real = [
        TRAIN.edits[0]._replace(before=f"{i} ", word=f"w{i % 20}", replacement=f"r{i}")
        for i in range(400)
    ]
    same = [int(e.replacement[1:]) % 20 == int(e.word[1:]) for e in invent_edits(real, 400)]
    assert all(same[::2]) and np.mean(same[1::2]) < 0.15


@pytest.mark.slow
def test_a_student_learns_its_teachers_grades_and_its_card_says_so(student, tmp_path, cli):
    # This teacher says 2.5 to everything, which the sample's judges are far from.
    (data := tmp_path / "data").mkdir()
    for split in "train", "dev":
        pd.read_csv(SAMPLE / f"{split}.csv").assign(meanGrade=2.5).to_csv(data / f"{split}.csv")
    humor_jax.train("baseline", data=data, out=tmp_path / "constant")
    settings = as_arguments(
        student | {"train.keep": "last", "train.learning_rate": 0.02, "train.epochs": 4}
    )
    arguments = (
        tmp_path / "constant",
        "--out",
        tmp_path / "student",
        "--rows",
        160,
        "--data",
        SAMPLE,
    )
    teacher, taught = cli("distill", *arguments, *settings).out.splitlines()[1:]
    model = humor_jax.load(tmp_path / "student")
    assert model.score("Senate passes <budget/> bill", "nap") == pytest.approx(2.5, abs=0.2)
    assert teacher.split()[1] == f"{np.sqrt(np.square(DEV.grades - 2.5).mean()):.4f}"
    assert taught.split()[1] == f"{model.summary['dev']['rmse']:.4f}"
    assert (model.summary["distill"]["extra_rows"], model.summary["steps"]) == (160, 4 * 10)

    model.export(tmp_path / "export")
    card = (tmp_path / "export/README.md").read_text()
    assert "constant" in card and "model's grades" in card
    assert str(tmp_path) not in card + (tmp_path / "export/humor_jax.json").read_text()


@pytest.mark.slow
def test_it_resumes_while_the_teacher_grades_and_while_the_student_trains(
    student, runs, tmp_path, monkeypatch, cache
):
    teacher, graded, grades = humor_jax.load(runs("fast")), [], Scorer.grades
    monkeypatch.setattr(distillation, "_GRADED_AT_ONCE", 100)

    def counting(scorer, edits, *rest, **options):
        graded.append(len(edits))
        if len(graded) == 2:
            raise KeyboardInterrupt
        return grades(scorer, edits, *rest, **options)

    monkeypatch.setattr(Scorer, "grades", counting)
    with pytest.raises(KeyboardInterrupt):
        teacher.distill(tmp_path / "run", rows=96, overrides=student)
    stop_after(monkeypatch, 3)
    with pytest.raises(humor_jax.Interrupted):
        teacher.distill(tmp_path / "run", rows=96, overrides=student)
    assert (
        teacher.distill(tmp_path / "run", rows=96, overrides=student).summary["resumed_from"] == 3
    )
    teacher.distill(tmp_path / "unbroken", rows=96, overrides=student)
    assert graded == [100, 60, 60, 96]  # Only the interrupted chunk was graded twice.
    assert_identical(*(open_stored(tmp_path / name).params for name in ("run", "unbroken")))
    kept = json.loads((tmp_path / "run/teacher-grades.json").read_text())["grades"]
    assert_close(
        np.array(kept[: len(TRAIN)]),
        teacher.predict(pd.read_csv(SAMPLE / "train.csv")).pred.to_numpy(),
    )


@pytest.mark.slow
def test_a_frozen_teacher_encodes_only_the_invented_edits_and_caches_none_of_them(
    student, encoders, tmp_path, monkeypatch, cache
):
    teacher = humor_jax.train("fast", out=tmp_path / "teacher", overrides=small("fast", encoders))
    vectors, encoded, pack = set(cache.glob("features/*/*")), [], JaxScorer.encoder_calls

    def counting(scorer, views, *rest):
        if scorer.config.encoder.frozen:
            encoded.append(len(views.examples))
        return pack(scorer, views, *rest)

    monkeypatch.setattr(JaxScorer, "encoder_calls", counting)
    teacher.distill(tmp_path / "student", rows=40, overrides=student)
    assert encoded == [40]
    added = set(cache.glob("features/*/*")) - vectors
    assert added and all("teacher" in path.parent.name for path in added)


@pytest.mark.slow
def test_a_student_chooses_its_own_rows_and_takes_only_the_teachers_way_of_reading(
    student, tmp_path
):
    (data := tmp_path / "data").mkdir()
    train = pd.read_csv(SAMPLE / "train.csv")
    files = {"train": train[:100], "train_funlines": train[100:]}
    for name, frame in (files | {"dev": pd.read_csv(SAMPLE / "dev.csv")}).items():
        frame.rename(columns={"meanGrade": "stars"}).to_csv(data / f"{name}.csv", index=False)
    overrides = {"data.columns.grade": "stars"}
    teacher = humor_jax.train("baseline", data=data, out=tmp_path / "teacher", overrides=overrides)
    overrides = student | {"data.funlines": True, "data.dev_limit": 10}
    used = teacher.distill(tmp_path / "student", rows=0, overrides=overrides).summary["data"]
    assert (used["train_rows"], used["funlines_rows"], used["dev_rows"]) == (160, 60, 10)


@pytest.mark.slow
def test_the_student_of_a_refitted_teacher_is_never_judged_on_dev(student, tmp_path, cli):
    humor_jax.train(
        "baseline", data=SAMPLE, out=tmp_path / "teacher", overrides={"data.refit": True}
    )
    arguments = tmp_path / "teacher", "--out", tmp_path / "student", "--rows", 40
    assert cli("distill", *arguments, *as_arguments(student)).out.count("not measured") == 2
    model = humor_jax.load(tmp_path / "student")
    assert model.summary["distill"]["validated_on"] == "teacher" and not model.summary["interval"]
    with pytest.raises(HumorJaxError, match="every row"):
        model.evaluate(SAMPLE / "dev.csv")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rating", "label", "preference"])
def test_a_teacher_of_texts_grades_unlabelled_ones(student, encoders, tmp_path, target):
    texts = [edit.edited for edit in TRAIN.edits]
    frame = {
        "rating": {"text": texts[:60], "stars": np.arange(60) % 50},
        "label": {"text": texts[:60], "stars": np.arange(60) % 2},
        "preference": {"chosen": texts[:30], "rejected": texts[30:60]},
    }[target]
    pd.DataFrame(frame).to_csv(tmp_path / "graded.csv", index=False)
    pd.DataFrame({"text": [*texts[:100], " "], "n": 1}).to_csv(tmp_path / "more.csv", index=False)
    overrides = small("jokes", encoders) | (
        {"data.columns.grade": "stars"} if "text" in frame else {}
    )
    teacher = humor_jax.train(
        "jokes", data=tmp_path / "graded.csv", out=tmp_path / "teacher", overrides=overrides
    )
    model = teacher.distill(tmp_path / "student", texts=tmp_path / "more.csv", overrides=student)
    # The first 60 texts are in train or in dev already, so only the others are extra.
    assert model.summary["distill"]["extra_rows"] == 40
    assert "left_out" not in model.evaluate()
    assert model.summary["dev"].keys() == teacher.summary["dev"].keys()
