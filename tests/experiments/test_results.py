from itertools import combinations

import pytest

from experiments import GRIDS
from experiments.accuracy import hahackathon, record, record_sweep
from experiments.pages import distillation, markers, paper_tables, performance, results
from tests.support import REAL_DATA, needs_data


def test_the_page_agrees_with_each_summary():
    lines = markers.read("results")["recipes"].splitlines()
    for name, summary in results.summaries().items():
        (row,) = [line for line in lines if line.startswith(f"| `{name}` ")]
        for figure in summary["dev"]["rmse"], summary["test"]["rmse"], summary["test"]["accuracy"]:
            assert f"{figure:.4f}" in row


@pytest.mark.slow
@needs_data
def test_the_pages_are_what_the_predictions_give():
    assert markers.read("results") == results.blocks(REAL_DATA)
    assert markers.read("paper-tables") == paper_tables.blocks(REAL_DATA)


def test_the_page_agrees_with_the_results_on_whole_texts():
    assert markers.read("results")["hahackathon"] == hahackathon.table()


def test_the_manual_shows_the_recorded_students():
    assert markers.read("distillation") == distillation.blocks()


def test_the_manual_shows_the_recorded_timings():
    assert markers.read("performance") == performance.blocks()


def test_only_what_is_between_markers_is_rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(markers, "ROOT", tmp_path)
    (page := tmp_path / "docs/page.md").parent.mkdir()
    form = "One\n<!-- a -->\n{}<!-- end -->\nTwo\n<!-- b -->\n{}<!-- end -->\n"
    page.write_text(form.format("old\n", ""))
    markers.write("page", {"a": "\\1\n", "b": "new\n"})
    assert page.read_text() == form.format("\\1\n", "new\n")
    with pytest.raises(SystemExit, match="must have exactly these blocks: a, b, c"):
        markers.write("page", {"a": "", "b": "", "c": ""})


def test_no_name_in_the_plot_covers_another():
    (axes,) = results.figure().axes
    boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) == len(results.summaries()) - 1
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("grid", GRIDS)
def test_the_page_agrees_with_the_grid_table(grid):
    assert paper_tables.grid_table(grid, results.summaries()) == markers.read("paper-tables")[grid]


def test_a_row_shows_the_named_result_with_its_settings_and_no_other():
    recorded = {"lmml-bert": {"test": {"rmse": 0.5}, "note": ""}}
    lines = paper_tables.grid_table("lmml-table-3", recorded).splitlines()
    (shown,) = [line for line in lines if "one seed" in line]
    assert shown.startswith("| lmml-bert ") and "0.5000" in shown and "-0.0250" in shown


def test_a_sweep_replaces_only_the_rows_that_it_concluded(tmp_path):
    kept, new = tmp_path / "kept.csv", tmp_path / "new.csv"
    kept.write_text("row,status,rmse\nb,selected,1\nc,selected,2\n")
    new.write_text("row,status,rmse\na,finished,5\na,selected,3\nb,not run,\nc,selected,4\n")
    record_sweep.keep(new, kept)
    assert kept.read_text() == (
        "row,status,rmse\na,finished,5\na,selected,3\nb,selected,1\nc,selected,4\n"
    )


def test_a_row_says_that_it_had_one_seed_and_how_it_departs_from_its_grid(tmp_path, monkeypatch):
    monkeypatch.setattr(paper_tables, "RESULTS", tmp_path)
    new = tmp_path / "new.csv"
    new.write_text(
        "row,settings,status,seeds,test_rmse,test_rmse_sd,encoder,precision\n"
        "1 edit,train.epochs=3,selected,1,0.5,,roberta-base,bfloat16\n"
    )
    record_sweep.keep(new, tmp_path / "duluth-table-3.csv", "one rate")
    section = paper_tables.grid_table("duluth-table-3", {})
    assert "roberta-base, bfloat16, one seed, train.epochs=3, one rate" in section


def test_a_summary_keeps_hub_names_and_drops_local_folders(tmp_path):
    summary = {"encoder": {"name": str(tmp_path / "words.txt")}, "hub": "org/model", "steps": 3}
    assert record.without_folders(summary) == summary | {"encoder": {"name": "words.txt"}}
