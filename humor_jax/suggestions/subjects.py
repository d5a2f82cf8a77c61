"""What the word lists find in a headline: sensitive subjects, and words that name people."""

import re
from functools import cache

from humor_jax.suggestions import english
from humor_jax.suggestions.word_lists import Phrases, plain_words, sections

# These are the sections of sensitive.txt, and the words that a refusal uses.
SUBJECTS = "death", "violence", "abuse", "children", "disaster", "accidents", "illness", "hardship"

_UNDER_18 = (
    r"(?:1[0-7]|\d|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|(?:thir|four|fif|six|seven)teen)"
)
_CHILDS_AGE = re.compile(
    rf"(?<![\w-]){_UNDER_18}[\W_]*(?:(?:year|yr)s?[\W_]*olds?|yo)\b|(?<=, ){_UNDER_18}(?=,)"
    rf"|\baged? {_UNDER_18}\b|\bunder-(?:1[0-8]|\d)s\b",
    re.IGNORECASE,
)
# A list of phrases cannot hold "cuts 900 jobs", because any amount may stand in the middle.
_AMOUNT = r"(?:(?:\S*\d\S*|hundreds|thousands|dozens|of|more|up|to|an?|its|his|her|their)\s+)*"
_LOSS = re.compile(
    r"\b(?:los[et]s?|losing|without|ax(?:e[sd]?|ing)?|shed(?:s|ding)?|slash(?:e[sd]|ing)?"
    rf"|cut(?:s|ting)?)\s+{_AMOUNT}(?:jobs?|posts|roles|livelihoods?|homes|workforce)\b"
    r"|\b(?:jobs|posts|roles|homes)\s+(?:(?:are|to|be|will)\s+)*(?:go|lost|axed|cut|at risk)\b",
    re.IGNORECASE,
)


def listed_objection(headline: str) -> str | None:
    """Return the reason why the word lists forbid jokes about a headline, or None."""
    words = _words(headline)
    for subject in SUBJECTS:
        if found := _certain(subject).find(words):
            return f"it seems to be about {subject} ({found!r})"
    if age := _CHILDS_AGE.search(headline):
        return f"it seems to be about children ({age[0]!r})"
    if loss := _LOSS.search(headline):
        return f"it seems to be about hardship ({loss[0]!r})"
    if group := _people("groups").find(words) or _group_by_origin(words):
        return f"it names a people, a faith, a sex or a disability ({group!r})"
    if not _is_english(headline):
        return "it does not read as English, so its subject cannot be checked"
    return None


def has_doubtful_word(headline: str) -> bool:
    """Whether it has a word such as "crash" or "battle", which is sensitive only in context."""
    return _doubtful().find(_words(headline)) is not None


def person_in(text: str) -> str | None:
    """Return a word of the text that gives someone's origin, faith, sex or disability, or None."""
    words = _words(text)
    return next(
        filter(None, (_people(k).find(words) for k in ("groups", "origins", "persons"))), None
    )


def _group_by_origin(words: list[str]) -> str | None:
    """Find people named by origin, as in "Mexicans" or "Chinese workers", not "French cheese"."""
    for i, word in enumerate(words):
        if word.endswith("s") and word[:-1] in _people("origins"):
            return word
        if word in _people("origins"):
            following = words[i + 1 : i + 3]
            if not following or not _may_be_noun_or_adjective(following[0]):
                return word
            if crowd := _people("crowds").find(following):
                return f"{word} {crowd}"
    return None


def _may_be_noun_or_adjective(word: str) -> bool:
    tags = english.tags_of(word)
    return not english.is_function_word(word) and not (
        tags and tags.isdisjoint({"NN", "NNS", "JJ"})
    )


def _is_english(headline: str) -> bool:
    """Whether enough of the words are in the English dictionary.

    Names are not in it, so capitalised words are counted only if there are hardly any others.
    """
    words = re.findall(r"[^\W\d_]{3,}", headline)
    lower = [word for word in words if word.islower()]
    judged, least = (lower, 0.55) if len(lower) > 2 else (words, 0.2)
    known = sum(bool(english.tags_of(word)) or english.is_function_word(word) for word in judged)
    return known > 0 and known >= least * len(judged)


def _words(text: str) -> list[str]:
    """Split a text into words, and blank out innocent phrases such as "price war"."""
    return _certain("innocent phrases").removed_from(plain_words(text))


@cache
def _certain(section: str) -> Phrases:
    """The entries of a section of sensitive.txt that count wherever they occur."""
    entries = sections("sensitive.txt")[section]
    return Phrases((entry for entry in entries if not entry.endswith("?")), english.spellings_of)


@cache
def _doubtful() -> Phrases:
    entries = (entry for subject in SUBJECTS for entry in sections("sensitive.txt")[subject])
    return Phrases((entry[:-1] for entry in entries if entry.endswith("?")), english.spellings_of)


@cache
def _people(section: str) -> Phrases:
    return Phrases(sections("people.txt")[section])
