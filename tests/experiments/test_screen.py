import numpy as np
import pandas as pd
import pytest

from experiments.accuracy import screen
from humor_jax.config.recipes import load_recipe
from humor_jax.data.rows import read_rows


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "id,original,edit,meanGrade\n1,A <b/>,c,0\n2,A <b/>,d,1\n3,<A/> b,e,1\n"
        "4,F <g/>,h,2\n5,F <g/>,i,1\n6,J <k/>,l,3\n"
    )
    return read_rows(tmp_path / "rows.csv", graded=True)


def test_accuracy_is_over_one_headlines_pairs_with_unequal_grades(rows):
    # 1-2 is right, 1-3 is wrong, 2-3 is not counted, and 4-5 is right.
    grades = np.array([0.5, 0.9, 0.1, 2, 1, 0])
    assert screen.pair_accuracy(rows, grades) == pytest.approx(2 / 3)


def test_a_stack_recovers_grades_that_its_members_add_up_to(rows):
    noise, folds = np.array([1, -1, 2, -1, 1, 0]), [1, 1, 1, 2, 2, 2]
    gold = rows.grades.ravel()
    members = [pd.DataFrame({"fold": folds, "pred": gold + s * noise}) for s in (1, -1)]
    assert screen.stacked(rows, members) == "0.0000 / 1.000"
    assert not screen.stacked(rows, members[:1]).startswith("0.0000")


def test_the_recipes_have_the_models_that_were_screened():
    members = load_recipe("best-xl").members
    for config, name in [
        (members["large"], "roberta-large"),
        (members["causal"], "1.7B"),
        (load_recipe("fast-large"), "roberta-large"),
    ]:
        screened = load_recipe("fast", screen.SHARED | screen.CANDIDATES[name])
        for section in "encoder", "views", "head":
            assert getattr(config, section) == getattr(screened, section)
