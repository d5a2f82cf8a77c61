import pandas as pd
import pytest

from humor_jax import HumorJaxError
from humor_jax.api.inputs import parse_edits
from humor_jax.data.rows import rows_from_frame
from humor_jax.data.sources import open_source
from humor_jax.preprocessing import find_edit, parse_edit
from tests.support import REAL_DATA, TRAIN, needs_data


@pytest.mark.parametrize(
    ("marked", "edited", "edit"),
    [
        ("Senate passes <budget/> bill", "Senate passes nap bill", "nap"),
        ("<Senate/> passes bill", "Cat passes bill", "Cat"),
        ("Senate passes <bill/>", "SENATE PASSES hot dog", "hot dog"),
        ("<Trump/> 's plan , again", "Cat\u2019s plan, again", "Cat"),
        ('"No <deal/>" -- May', "\u201cNo soup\u201d \u2014 May", "soup"),
        ("<U.S./> jobs fall", "U.K. jobs fall", "U.K."),
        ("Bank loses <1,000/> jobs", "Bank loses 2,000 jobs", "2,000"),
        ("Bank loses <1,000/> jobs", "Bank loses 1,000,000 jobs", "1,000,000"),
        ("Senate passes <budget/> bill.", "Senate passes nap bill", "nap"),
        ("Senate passes <bill/>.", "Senate passes nap", "nap"),
        ("Senate passes <budget/> bill", "Senate passes nap bill!", "nap"),
        ("Senate, again, passes <budget/> bill", "Senate again passes nap bill", "nap"),
        ("Cat visits the <U.S./>", "Cat visits the zoo.", "zoo"),
        ("Cat meets <vice/> squad", "Cat meets vice-president squad", "vice-president"),
        ("Senate<br/> passes <budget/> bill", "Senate<br/> passes nap bill", "nap"),
        ("He <said/> said it", "He sang said it", "sang"),
        ("Caf\u00e9 bans <dogs/>", "Cafe\u0301 bans dogsleds", "dogsleds"),
    ],
)
def test_plain_headlines_give_the_marked_row(marked, edited, edit):
    expected = parse_edit(marked, edit)
    assert find_edit(expected.original, edited) == expected
    assert parse_edits([expected.original], [edited]) == [expected]


@pytest.mark.parametrize(
    ("edited", "edit"),
    [
        ("Senate passes nap bill", "nap"),
        ("senate passes hot dog bill.", "hot dog"),
        ("Senate passes <nap/> bill", "nap"),
        ("Senate passes big budget bill", "big budget"),
        ("free passes, Senate style", "free passes, Senate style"),
        ("dollar bill", "dollar bill"),
        ("the Senate cafeteria", "the Senate cafeteria"),
    ],
)
def test_a_marked_headline_may_come_with_the_whole_edited_one(edited, edit):
    marked = "Senate passes <budget/> bill"
    rows = rows_from_frame(pd.DataFrame({"original": [marked], "edit": edited}), "it", False)
    assert rows.edits == parse_edits([marked], [edited]) == [parse_edit(marked, edit)]


def test_a_whole_headline_that_differs_outside_the_span_is_refused():
    with pytest.raises(HumorJaxError, match="outside the marked span"):
        parse_edits(["Senate passes <budget/> bill"], ["Cat passes budget bill"])


@pytest.mark.parametrize("line_break", ["\n", "<br/>", " <br /> ", "<BR/><BR/>"])
def test_a_line_break_is_a_space(line_break):
    marked, plain, edited = (f"Senate{line_break}passes {w} bill" for w in ("<tax/>", "tax", "nap"))
    found = parse_edits([marked, marked, plain], ["nap", edited, edited])
    assert found == [("Senate passes ", "tax", " bill", "nap")] * 3


def test_a_line_break_with_odd_spacing_is_no_span():
    (edit,) = parse_edits(["Senate<br\t/> passes <tax/> bill"], ["nap"])
    assert (edit.word, edit.replacement) == ("tax", "nap")


@pytest.mark.parametrize("tag", ["<hr/>", '<img src="a.png"/>', "<item/>"])
def test_a_tag_in_both_headlines_is_text(tag):
    (edit,) = parse_edits([f"Senate {tag} passes tax bill"], [f"Senate {tag} passes nap bill"])
    assert edit == (f"Senate {tag} passes ", "tax", " bill", "nap")


@pytest.mark.parametrize(
    ("edited", "fault"),
    [
        ("senate passes budget bill", "are the same"),
        ("Senate passes big budget bill", "only inserts 'big'"),
        ("Senate passes bill", "only deletes 'budget'"),
        ("Cat passes nap bill", "two separate changes, either side of 'passes'"),
        ("Senate passes budget bill.", "are the same"),
        ("nap", "no span"),
        ("nap bill", "no span"),
        ("bill", "no span"),
        ("", "no span"),
    ],
)
def test_what_is_not_one_replacement_is_named_with_its_row(edited, fault):
    headline = "Senate passes budget bill"
    frame = pd.DataFrame({"original": headline, "edited": ["Senate passes nap bill", edited]})
    with pytest.raises(HumorJaxError, match=f"row 2: .*{fault}"):
        rows_from_frame(frame, "it", graded=False)
    with pytest.raises(HumorJaxError, match=f"Edit 1: .*{fault}"):
        parse_edits([headline], [edited])


def test_pairs_and_graded_rows_may_be_plain():
    edits = TRAIN.edits[:2]
    row = {f"original{i}": e.original for i, e in enumerate(edits, 1)}
    row |= {f"edited{i}": e.edited for i, e in enumerate(edits, 1)}
    pair = rows_from_frame(pd.DataFrame([row | {"meanGrade1": 1, "meanGrade2": 2}]), "it", True)
    assert pair.edits == edits and pair.labels.tolist() == [2]


@needs_data
def test_nearly_every_real_row_is_found_again():
    def is_found(edit):
        try:
            return find_edit(edit.original, edit.edited) == edit
        except ValueError:
            return False

    edits = open_source(REAL_DATA).read(1, "dev").edits
    assert sum(map(is_found, edits)) > 0.99 * len(edits)
