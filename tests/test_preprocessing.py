import pytest
from hypothesis import given
from hypothesis import strategies as st

from humor_jax.preprocessing import Edit, parse_edit, tidy

words = st.text(st.characters(categories=["Lu", "Ll", "Nd"], max_codepoint=0x24F), min_size=1)
around = st.text("ab <>^$.*\\[]é", max_size=20)


@given(around, words, around, words)
def test_any_text_may_surround_the_span(before, word, after, replacement):
    edit = parse_edit(f"{before}<{word}/>{after}", replacement)
    assert (edit.word, edit.replacement) == (word, replacement)
    assert edit.original == tidy(before + word + after)


@given(st.text("a </>", max_size=14))
def test_a_headline_is_either_refused_or_kept_whole(headline):
    try:
        edit = parse_edit(headline, "x")
    except ValueError:
        return
    assert f"{edit.before}<{edit.word}/>{edit.after}".replace(" ", "") == headline.replace(" ", "")


def test_odd_spaces_and_decomposed_accents_are_tidied():
    assert parse_edit(" A\u00a0 <b/>  c ", "\tcafe\u0301 ") == Edit("A ", "b", " c", "café")


@pytest.mark.parametrize(
    ("headline", "edit", "message"),
    [
        ("a b", "x", "no span"),
        ("<a/> <b/>", "x", "2 spans"),
        ("a < />", "x", "span is empty"),
        ("<a/>", " \0", "edit is empty"),
        ("<a/>", "caf\udce9", "not Unicode"),
        ("<a/>" + "b" * 1000, "x", "limit is 1,000"),
    ],
)
def test_refusals(headline, edit, message):
    with pytest.raises(ValueError, match=message):
        parse_edit(headline, edit)
