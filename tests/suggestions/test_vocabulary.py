from humor_jax.suggestions import vocabulary as kinds
from humor_jax.suggestions.subjects import listed_objection, person_in
from humor_jax.suggestions.vocabulary import PAST, Form, Vocabulary, is_harmless
from humor_jax.suggestions.word_lists import sections

PLURALS = Form("NNS", (kinds.ANIMALS, kinds.COUNT, kinds.PLURAL))


def test_the_list_has_thousands_of_words_and_none_that_the_other_lists_forbid():
    words = {word for own in sections("harmless.txt").values() for word in own}
    assert len(words) > 2500
    assert [w for w in words if listed_objection(f"the new {w}") or person_in(w)] == []
    assert not any(map(is_harmless, ["whore", "slutty", "pornstars", "apes", "strip", "underwear"]))


def test_words_are_inflected():
    vocabulary = Vocabulary()
    assert {"geese", "puppies", "sheep", "selfies", "pajamas"} <= vocabulary[PLURALS].keys()
    assert {"juggles", "photobombs"} <= vocabulary[Form("VBZ", (kinds.TRANSITIVE,))].keys()
    assert "eaten" in vocabulary[Form("VBN", (kinds.TRANSITIVE,))]
    either = vocabulary[Form(PAST, (kinds.TRANSITIVE,))]
    assert "tickled" in either and not {"ate", "eaten"} & either.keys()
    comparatives = vocabulary[Form("JJR", (kinds.ADJECTIVES,))]
    assert "fluffier" in comparatives and "edible" not in comparatives.values()


def test_own_words_replace_the_list_and_take_their_part_of_speech():
    vocabulary = Vocabulary(["geese", "amortize", "blorp", "rubber duck", "purple"])
    assert [*vocabulary[PLURALS]] == ["geese", "blorps", "rubber ducks"]
    assert [*vocabulary[Form("VBG", (kinds.TRANSITIVE,))]] == ["amortizing"]
    assert [*vocabulary[Form("JJ", (kinds.ADJECTIVES,))]] == ["purple"]


def test_a_blocked_word_goes_in_every_form():
    vocabulary = Vocabulary(more=["rubber duck"], block=["Geese", "duck", "selfies", "SANTA"])
    assert not {"geese", "ducks", "rubber ducks", "selfies"} & vocabulary[PLURALS].keys()
    singular = vocabulary[Form("NN", (kinds.ANIMALS, kinds.COUNT, kinds.CHARACTERS))]
    assert "swan" in singular and not {"goose", "selfie", "Santa"} & singular.keys()
