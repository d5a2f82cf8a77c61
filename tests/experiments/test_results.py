from itertools import combinations

import pytest

from experiments import grid_tables, publish, record, results_plot
from humor_jax.data.sources import open_source
from tests.support import REAL_DATA, needs_data


@pytest.mark.parametrize("name", publish.summaries())
def test_the_page_agrees_with_the_summary(name):
    summary = publish.summaries()[name]
    (row,) = [
        line for line in publish.PAGE.read_text().splitlines() if line.startswith(f"| `{name}` ")
    ]
    for figure in summary["dev"]["rmse"], summary["test"]["rmse"], summary["test"]["accuracy"]:
        assert f"{figure:.4f}" in row


@needs_data
def test_the_page_is_what_the_predictions_give():
    for page, text in publish.render(open_source(REAL_DATA)).items():
        assert page.read_text() == text


def test_no_name_in_the_plot_covers_another():
    (axes,) = results_plot.draw(publish.summaries()).axes
    boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) == len(publish.summaries()) - 1
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("grid", grid_tables.GRIDS)
def test_the_page_agrees_with_the_grid_table(grid):
    assert grid_tables.section(grid, publish.summaries()) in publish.TABLES_PAGE.read_text()


def test_a_row_shows_the_named_result_with_its_settings_and_no_other():
    results = {"lmml-bert": {"test": {"rmse": 0.5}, "note": ""}}
    lines = grid_tables.section("lmml-table-3", results).splitlines()
    (shown,) = [line for line in lines if "one seed" in line]
    assert shown.startswith("| lmml-bert ") and "0.5000" in shown and "-0.0250" in shown


def test_a_sweep_replaces_only_the_rows_that_it_concluded(tmp_path):
    kept, new = tmp_path / "kept.csv", tmp_path / "new.csv"
    kept.write_text("row,status,rmse\nb,selected,1\nc,selected,2\n")
    new.write_text("row,status,rmse\na,finished,5\na,selected,3\nb,not run,\nc,selected,4\n")
    grid_tables.keep(new, kept)
    assert kept.read_text() == (
        "row,status,rmse\na,finished,5\na,selected,3\nb,selected,1\nc,selected,4\n"
    )


def test_a_row_says_that_it_had_one_seed_and_how_it_departs_from_its_grid(tmp_path, monkeypatch):
    monkeypatch.setattr(grid_tables, "RESULTS", tmp_path)
    new = tmp_path / "new.csv"
    new.write_text(
        "row,settings,status,seeds,test_rmse,test_rmse_sd,encoder,precision\n"
        "1 edit,train.epochs=3,selected,1,0.5,,roberta-base,bfloat16\n"
    )
    grid_tables.keep(new, tmp_path / "duluth-table-3.csv", "one rate")
    section = grid_tables.section("duluth-table-3", {})
    assert "roberta-base, bfloat16, one seed, train.epochs=3, one rate" in section


def test_a_summary_keeps_hub_names_and_drops_local_folders(tmp_path):
    summary = {"encoder": {"name": str(tmp_path / "words.txt")}, "hub": "org/model", "steps": 3}
    assert record.without_folders(summary) == summary | {"encoder": {"name": "words.txt"}}
