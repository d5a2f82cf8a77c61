"""Parts of speech and inflections, by their Penn Treebank tags, from LemmInflect's dictionary."""

import csv
import gzip
from collections import defaultdict
from functools import cache
from importlib.metadata import distribution

from humor_jax.suggestions.word_lists import sections

# A row of the dictionary has a lemma, its part of speech and its inflected forms. These are the
# tags of the lemma and of those forms, in order.
_TAGS = {
    "noun": ("NN", "NNS"),
    "verb": ("VB", "VBD", "VBN", "VBG", "VBZ"),
    "adj": ("JJ", "JJR", "JJS"),
    "adv": ("RB",),
}
_FUNCTION_WORDS = (
    "determiners",
    "prepositions",
    "particles",
    "auxiliaries",
    "clause openers",
    "kept",
)


def is_a(kind: str, word: str) -> bool:
    """Whether the word is listed in the section `kind` of lists/grammar.txt."""
    return word.lower() in sections("grammar.txt")[kind]


@cache
def is_function_word(word: str) -> bool:
    is_negated = word.lower().endswith(("n't", "n\u2019t"))
    return is_negated or any(is_a(kind, word) for kind in _FUNCTION_WORDS)


def is_content_word(word: str) -> bool:
    """Whether it is a noun, a verb, an adjective or an adverb that the dictionary knows."""
    return bool(readings_of(word)) and not is_function_word(word)


def readings_of(word: str) -> list[tuple[str, str]]:
    """Return every (lemma, tag) that is spelled like `word`, ignoring case. A name has none."""
    return _readings().get(word.lower(), [])


def tags_of(word: str) -> set[str]:
    return {tag for _, tag in readings_of(word)}


def lemmas_of(word: str) -> set[str]:
    """Return the word in lower case, and every lemma that it can be a form of."""
    lemmas = [lemma for lemma, _ in readings_of(word)] or [word.lower().removesuffix("s")]
    return {word.lower(), *lemmas}


def spellings_of(lemma: str) -> set[str]:
    """Return a lemma with all its forms as a noun and as a verb."""
    forms = _dictionary().get(lemma, {"NNS": [f"{lemma}s"] if lemma[-1].isalpha() else []})
    return {lemma, *(form for tag in _TAGS["noun"] + _TAGS["verb"] for form in forms.get(tag, ()))}


def inflect(lemma: str, tag: str) -> str | None:
    """Return the form of a lemma that has this tag, or None for an adjective that lacks it.

    A word that is not in the dictionary is inflected by the rules of the inflex library.
    """
    if tag in ("NN", "VB", "JJ"):
        return lemma
    if listed := _dictionary().get(lemma, {}).get(tag):
        return listed[0]
    from inflex import Noun, Verb

    by_rule = {
        "NNS": Noun(lemma).plural,
        "VBD": Verb(lemma).past,
        "VBN": Verb(lemma).past_part,
        "VBG": Verb(lemma).pres_part,
        "VBZ": Verb(lemma).singular,
    }
    return by_rule[tag]() if tag in by_rule else None


def article_for(word: str) -> str:
    from inflex import Noun

    return Noun(word).indef_article()


@cache
def _dictionary() -> dict[str, dict[str, list[str]]]:
    """Read LemmInflect's dictionary, as {lemma: {tag: spellings}}."""
    # The file is read directly, because importing lemminflect also imports spaCy and PyTorch.
    path = distribution("lemminflect").locate_file("lemminflect/resources/infl_lu.csv.gz")
    lemmas: dict[str, dict[str, list[str]]] = defaultdict(dict)
    with gzip.open(str(path), "rt", encoding="utf-8") as file:
        for lemma, part, *forms in csv.reader(file):
            if part == "verb":  # The file omits a past participle that equals the past tense.
                forms[1] = forms[1] or forms[0]
            if part in _TAGS and lemma.islower():
                tagged = zip(_TAGS[part], [lemma, *forms], strict=False)
                lemmas[lemma] |= {tag: form.split("/") for tag, form in tagged if form}
    return dict(lemmas)


@cache
def _readings() -> dict[str, list[tuple[str, str]]]:
    readings = defaultdict(list)
    for lemma, forms in _dictionary().items():
        for tag, spellings in forms.items():
            # A noun that is sometimes uncountable is listed as a second plural of itself.
            for spelling in spellings[:1] + [s for s in spellings[1:] if s != lemma]:
                readings[spelling].append((lemma, tag))
    return dict(readings)
