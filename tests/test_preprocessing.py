import pytest
from hypothesis import given
from hypothesis import strategies as st

from humor_jax.preprocessing import Edit, parse_edit, parse_text, tidy

words = st.text(st.characters(categories=["Lu", "Ll", "Nd"], max_codepoint=0x24F), min_size=1)
around = st.text("ab <>^$.*\\[]é", max_size=20)


@pytest.mark.slow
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


def test_a_prompt_is_given_back_and_is_never_taken_for_a_headline():
    joke = parse_text(" To get\nover. ", " Why\n cross? ")
    assert (joke.is_whole, joke.prompt, joke.word) == (True, "Why cross?", "To get over.")
    assert parse_text("A joke", " ") == parse_text("A joke") == Edit("", "A joke", "", "A joke")
    unchanged = parse_edit("Senate\n<naps/>", "naps")
    assert (unchanged.is_whole, unchanged.prompt) == (False, "")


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
