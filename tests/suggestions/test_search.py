from collections import Counter

import numpy as np

from humor_jax.suggestions.headline import Headline
from humor_jax.suggestions.places import places_in
from humor_jax.suggestions.search import Search
from humor_jax.suggestions.tagging import Tagger
from humor_jax.suggestions.vocabulary import Vocabulary

PLAIN = "The council approves the budget for the library"
ANIMALS = ["hedgehog", "walrus", "goose", "newt", "cat"]


class Indifferent:
    """A language model for which all words fit alike, and all but the `clumsy` read alike."""

    def __init__(self, clumsy=()):
        self.token_of, self._clumsy = {}, clumsy

    def guesses(self, spans):
        return np.zeros((len(spans), 1))

    def fluency(self, spans):
        return np.array([-50.0 * (span.words in self._clumsy) for span in spans])


def by_length(edits):
    return np.array([len(edit.replacement) + len(edit.word) / 10 for edit in edits])


def best(texts, top, words=None, clumsy=(), past_grades=None):
    model, headlines = Indifferent(clumsy), list(map(Headline.parse, texts))
    Tagger(model).read(headlines)
    search = Search(by_length, model, Vocabulary(words), past_grades or {}, lambda edit: True)
    found = search.best([list(places_in(headline, True)) for headline in headlines], top)
    return [[each.edit for each in own] for own in found]


def test_the_funniest_come_first_varied_in_word_and_place():
    (found,) = best([PLAIN], 5, [*ANIMALS, "hedgehogs", "budgets", "ox"])
    assert [edit.replacement for edit in found] == ANIMALS
    assert max(Counter(edit.word for edit in found).values()) == 2


def test_a_clumsy_headline_gives_way_to_a_less_funny_one():
    (found,) = best([PLAIN], 2, ANIMALS, clumsy=["hedgehog"])
    assert [edit.replacement for edit in found] == ["walrus", "goose"]


def test_a_marked_span_is_widened_only_when_no_word_agrees_with_its_article():
    (found,) = best(["Tourist eats an <apple/>"], 5)
    assert {edit.marked for edit in found} == {"Tourist eats an <apple/>"}
    ((only,),) = best(["Tourist eats an <apple/>"], 5, ["goose"])
    assert only.edited == "Tourist eats a goose"


def test_words_differ_between_headlines_but_not_between_batches():
    texts = [f"The council approves the <budget/> in {year}" for year in range(2000, 2020)]
    found = best(texts, 1)
    assert len({edit.replacement for (edit,) in found}) >= 8
    assert best(texts[7:8], 1) == found[7:8]


def test_words_that_were_funny_in_training_are_tried():
    past_grades = {f"dull{i}": 0.0 for i in range(400)} | {"ventriloquist": 3.0}
    (found,) = best(["The council approves the <budget/>"], 5, past_grades=past_grades)
    assert "ventriloquist" in [edit.replacement for edit in found]
