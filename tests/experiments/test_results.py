import pytest

from experiments import publish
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
    assert publish.PAGE.read_text() == publish.render(open_source(REAL_DATA))
