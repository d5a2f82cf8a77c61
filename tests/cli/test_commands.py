import io
import json
import re
import shutil
import zipfile

import openpyxl
import pandas as pd
import pytest

from humor_jax.data.sources import SAMPLE
from tests.support import TRAIN

DEV = SAMPLE / "dev.csv"


@pytest.fixture
def run(runs):
    return runs("duluth-roberta-finetune")


def test_recipes_are_listed_and_printed(cli):
    assert re.search(r"^quickstart .*model-labelled", cli("recipes").out, re.M)
    assert "learning_rate: 0.0003" in cli("recipes", "duluth-roberta-frozen").out
    assert "Did you mean fast?" in cli("recipes", "fats", status=2).err


def test_evaluate_prints_one_flat_object_for_either_subtask(cli, run, pairs):
    expected = json.loads((run / "summary.json").read_text())["dev"]
    for arguments in [DEV], [], ["--data", SAMPLE]:
        found = json.loads(cli("evaluate", run, *arguments, "--json").out)
        assert found == pytest.approx(expected, abs=1e-5)
    assert {"accuracy", "reward"} <= json.loads(
        cli("evaluate", run, pairs / "dev.csv", "--json").out
    ).keys()


def test_predict_keeps_ids_and_order(cli, run, tmp_path):
    (tmp_path / "in.csv").write_text("id,original,edit\n007,a <b/>,None\n=1+1,<c/> d,NA\n")
    printed = cli("predict", run, tmp_path / "in.csv").out
    assert re.fullmatch(r"id,pred\n007,\d\.\d{6}\n=1\+1,\d\.\d{6}\n", printed)
    cli("predict", run, tmp_path / "in.csv", "-o", tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells[1:]] == [("007", "s"), ("=1+1", "s")]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.TSV", pd.read_table),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True)),
        ("out.json", pd.read_json),
        ("out.parquet", pd.read_parquet),
        ("out.xlsx", pd.read_excel),
    ],
)
def test_predict_writes_the_format_that_the_name_says(name, read, cli, runs, tmp_path):
    expected = pd.read_csv(io.StringIO(cli("predict", runs("baseline"), DEV).out))
    for _ in range(2):
        cli("predict", runs("baseline"), DEV, "-o", tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name).astype({"id": int}), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["x.xls", "x.feather", "x.html", "x.csv.bz2", "x.xlsx.gz"])
def test_other_formats_are_refused_before_scoring(name, cli, tmp_path):
    assert "Cannot write" in cli("predict", "no-model", DEV, "-o", tmp_path / name, status=2).err


def test_an_id_that_a_workbook_cannot_hold_is_refused(cli, tmp_path):
    (tmp_path / "in.csv").write_bytes("id,original,edit\na\uffff,<a/>,b".encode())
    printed = cli("predict", "no-model", tmp_path / "in.csv", "-o", tmp_path / "x.xlsx", status=2)
    assert "row 2: an .xlsx cell cannot hold the id" in printed.err


def test_predict_can_keep_the_inputs_columns_and_write_to_standard_output(cli, runs, tmp_path):
    text = 'id,Note,original,edit\n007,"=1,2",a <b/>,None\nx,,no span,y\nz,01,<c/> d,NA\n'
    (tmp_path / "in.csv").write_text(text)
    arguments = "predict", runs("baseline"), tmp_path / "in.csv", "--keep", "--skip-bad-rows"
    found = pd.read_csv(io.StringIO(cli(*arguments, "-o", "-").out), dtype=str, na_filter=False)
    given = pd.read_csv(io.StringIO(text), dtype=str, na_filter=False)
    assert found.drop(columns="pred").equals(given.drop(1).reset_index(drop=True))
    assert found.pred.astype(float).tolist() == pytest.approx([TRAIN.grades.mean()] * 2, abs=1e-5)


def test_predict_replaces_earlier_predictions_and_nothing_else(cli, run, tmp_path):
    rows = shutil.copy(DEV, tmp_path)
    assert "--force" in cli("predict", run, rows, "-o", rows, status=2).err
    assert (tmp_path / "dev.csv").read_text() == DEV.read_text()
    for _ in range(2):
        cli("predict", run, rows, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == cli("predict", run, rows).out


def test_a_submission_zip_scores_as_the_model_does(cli, run, pairs, tmp_path):
    out = tmp_path / "submission.zip"
    cli("predict", run, DEV, pairs / "dev.csv", "-o", out)
    assert zipfile.ZipFile(out).namelist() == ["task-1-output.csv", "task-2-output.csv"]
    for gold, metric in (DEV, "rmse"), (pairs / "dev.csv", "reward"):
        theirs = json.loads(cli("evaluate", "--predictions", out, gold, "--json").out)
        ours = json.loads(cli("evaluate", run, gold, "--json").out)
        assert theirs[metric] == pytest.approx(ours[metric], abs=1e-5)


def test_a_submission_is_matched_by_id(cli, tmp_path):
    answers = pd.read_csv(DEV).rename(columns={"meanGrade": "pred"})[["id", "pred"]][::-1]
    arguments = "evaluate", "--predictions", tmp_path / "p.csv", "--data", SAMPLE, "--json"
    answers.to_csv(tmp_path / "p.csv", index=False)
    assert json.loads(cli(*arguments).out)["rmse"] == 0
    answers[1:].to_csv(tmp_path / "p.csv", index=False)
    assert re.search(r"lacks ids .*: 200", cli(*arguments, status=2).err)


def test_score_prints_each_edit_as_text(cli, run):
    printed = cli("score", run, "a <b/>", "nap", "[bold]x").out
    assert pd.read_csv(io.StringIO(printed), sep="\t", header=None)[1].tolist() == [
        "nap",
        "[bold]x",
    ]


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_bad_file_is_refused_before_the_model_is_looked_for(command, cli, tmp_path):
    (tmp_path / "in.csv").write_text("original,edit,meanGrade\nno span,x,1")
    printed = cli(command, tmp_path / "no-model", tmp_path / "in.csv", status=2)
    assert "in.csv, row 2: the headline has no span" in printed.err and not printed.out


def test_a_real_recipe_never_falls_back_to_the_sample(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HUMOR_JAX_DATA", str(tmp_path / "absent"))
    assert "does not exist" in cli("train", "baseline", "--out", tmp_path / "run", status=2).err
    assert not (tmp_path / "run").exists()


def test_info_reports_devices_versions_and_cache(cli, cache):
    (cache / "features").mkdir(parents=True)
    (cache / "features/x").write_bytes(bytes(2_000_000))
    assert re.search(r"(?s)devices .*jax +0\..*features +2\.0 MB", cli("info").out)
