"""Tagging and places, with a language model whose guesses are set by the test."""

import numpy as np
import pytest

from humor_jax.suggestions import vocabulary as kinds
from humor_jax.suggestions.headline import Headline
from humor_jax.suggestions.places import places_in
from humor_jax.suggestions.tagging import Tagger

NOUNS = "idea", "ideas"
OTHERS = "eat", "eats", "Bill", "White", "House", "bill", "white", "house"


class Guesser:
    """It expects a noun, except in the places of the words in `expected`."""

    def __init__(self, expected):
        self.token_of = {word: i for i, word in enumerate([*NOUNS, *OTHERS])}
        self._expected = expected

    def guesses(self, spans):
        rows = np.tile([-2.0] * len(NOUNS) + [-9.0] * len(OTHERS), (len(spans), 1))
        for row, span in zip(rows, spans, strict=True):
            if span.words in self._expected:
                row[self.token_of[self._expected[span.words]]] = 0
        return rows


def places(text, spare_people=True, **expected):
    headline = Headline.parse(text)
    Tagger(Guesser(expected)).read([headline])
    return {place.word.text: place for place in places_in(headline, spare_people)}


def tags(text, **expected):
    return {word: place.form.tag for word, place in places(text, **expected).items()}


def test_the_model_chooses_among_a_words_parts_of_speech():
    assert tags("The boat sinks", sinks="eats") == {"boat": "NN", "sinks": "VBZ"}
    assert tags("The kitchen sinks") == {"kitchen": "NN", "sinks": "NNS"}


def test_a_verb_that_the_model_misses_is_found_by_agreement():
    assert tags("Pilots vote on the contract")["vote"] == "VB"
    assert tags("Toyota recalls trucks")["recalls"] == "VBZ"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Kamala Harris meets Sen. John F. Kennedy's aide",
            ["Kamala Harris", "Sen. John F. Kennedy"],
        ),
        ("Mayor sues Bank of America", ["Bank of America"]),
        ("Bill Gutenberg Buys The White House", ["Bill Gutenberg", "White House"]),
    ],
)
def test_a_name_is_one_place(text, expected):
    found = places(text, bill="Bill", white="White", house="House")
    assert [word for word in found if " " in word] == expected


def test_a_name_is_as_plural_as_its_verb():
    assert tags("Bernie Sanders writes a book")["Bernie Sanders"] == "NN"
    assert tags("Manchester United appoint a coach")["Manchester United"] == "NNS"


def test_a_verb_keeps_its_object_and_stays_where_others_depend_on_it():
    assert places("Mayor eats the budget")["eats"].form.kinds == (kinds.TRANSITIVE,)
    assert places("Mayor eats at the office")["eats"].form.kinds == (kinds.INTRANSITIVE,)
    assert [*places("Mayor doesn't settle down")] == ["Mayor"]
    assert "refuses" not in places("Mayor refuses to resign")


@pytest.mark.parametrize(
    ("text", "word", "new", "original", "edit"),
    [
        ("Tourist eats an apple", "apple", "goose", "Tourist eats <an apple/>", "a goose"),
        ("Tourist eats an apple", "apple", "owl", "Tourist eats an <apple/>", "owl"),
        ("Tourist eats an apple", "apple", "unicorn", "Tourist eats <an apple/>", "a unicorn"),
        ("A tourist eats lunch", "tourist", "hourglass", "<A tourist/> eats lunch", "An hourglass"),
        ("Tourist Eats A Pear", "Pear", "owl", "Tourist Eats <A Pear/>", "An Owl"),
        ("Tourist Eats a Pear", "Pear", "owl", "Tourist Eats <a Pear/>", "an Owl"),
        ("TOURIST EATS A PEAR", "PEAR", "owl", "TOURIST EATS <A PEAR/>", "AN OWL"),
        (
            "Tourist buys vitamin A pills",
            "pills",
            "owls",
            "Tourist buys vitamin A <pills/>",
            "owls",
        ),
        (
            "Tourist leaves the city of Oslo",
            "Oslo",
            "owl",
            "Tourist leaves the city of <Oslo/>",
            "owl",
        ),
    ],
)
def test_an_edit_mends_the_article_and_takes_the_case(text, word, new, original, edit):
    made = places(text)[word].edit(new)
    assert (made.marked, made.replacement) == (original, edit)


def test_only_a_countable_noun_follows_a():
    assert kinds.MASS not in places("Tourist eats a green apple")["apple"].form.kinds
    assert kinds.MASS in places("Tourist eats the green apple")["apple"].form.kinds


def test_words_about_a_persons_group_are_spared():
    assert [*places("Indian leader eats lunch")] == ["eats", "lunch"]
    assert "hero" not in places("Mayor says his wife is a hero")
    assert kinds.ANIMALS not in places("Chinese restaurant serves noodles")["noodles"].form.kinds
    assert places("Local <woman/> eats lunch") == places("Local wo<man/> eats lunch") == {}
    assert [*places("Local <woman/> eats lunch", spare_people=False)] == ["woman"]
