"""Checking and parsing the headlines, edits, texts and features that `Model`'s methods take."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from humor_jax.batching.views import TooLongError
from humor_jax.errors import HumorJaxError
from humor_jax.preprocessing import Edit, parse_text, read_either

Texts = str | Iterable[str]
FeatureColumns = Mapping[str, ArrayLike]  # For each name, one number or a number for each row.

log = logging.getLogger(__name__)


def as_list(value: Any, name: str) -> list[str]:
    """Turn one text, or any iterable of texts, into a list. `name` is the argument's name."""
    if isinstance(value, str):
        return [value]
    # Iterating over a DataFrame would give the names of its columns, hence the test of `ndim`.
    is_flat = isinstance(value, Iterable) and getattr(value, "ndim", 1) == 1
    if not is_flat or isinstance(value, bytes):
        raise HumorJaxError(f"{name} must be text or a list of texts, not {type(value).__name__}.")
    return list(value)


def parse_edits(headlines: Texts, edits: Texts) -> list[Edit]:
    """Pair each edit with its headline. A single headline serves all the edits."""
    edits = as_list(edits, "edits")
    headlines = _one_for_each(headlines, "headlines", edits, "edits")
    return _parse_each(read_either, zip(headlines, edits, strict=True), "Edit")


def parse_texts(texts: Texts, prompts: Texts | None, reads_prompts: bool | None) -> list[Edit]:
    """Pair each whole text with its prompt. A single prompt serves all the texts.

    `reads_prompts` says whether the model was trained with prompts. If it was not, they are dropped
    with a warning, as those of a file are.
    """
    texts = as_list(texts, "texts")
    prompts = _one_for_each("" if prompts is None else prompts, "prompts", texts, "texts")
    if reads_prompts is False and any(isinstance(prompt, str) and prompt for prompt in prompts):
        log.warning("The prompts are not read, since the model was trained without any.")
        prompts = [""] * len(texts)
    parsed = _parse_each(parse_text, zip(texts, prompts, strict=True), "Text")
    if reads_prompts and parsed and not any(text.prompt for text in parsed):
        log.warning("No prompt was given, although the model reads one before each text.")
    return parsed


def feature_table(given: Any, names: Sequence[str], count: int, noun: str) -> NDArray | None:
    """Arrange `FeatureColumns` as [count, names]. Return None if none are given or needed."""
    if given is None or not names:
        return None
    try:
        columns = [np.broadcast_to(np.asarray(given[name], np.float32), count) for name in names]
    except (LookupError, TypeError, ValueError):
        columns = []
    if not columns or not np.isfinite(columns).all():
        raise HumorJaxError(
            f"features must map each of {', '.join(names)} to a finite number, or to one for each "
            f"of the {count} {noun}s."
        )
    return np.stack(columns, axis=1)


@contextmanager
def naming_position(edits: Sequence[Edit], noun: str) -> Iterator[None]:
    """If one of `edits` turns out to be too long, say which one, counting from 1."""
    try:
        yield
    except TooLongError as error:
        if error.edit not in edits:  # It is one of the variants that `explain` makes.
            raise
        number = edits.index(error.edit) + 1
        raise HumorJaxError(f"{noun.capitalize()} {number}: {error.reason}.") from None


def _one_for_each(given: Texts, name: str, items: list[str], items_name: str) -> list[str]:
    values = [given] * len(items) if isinstance(given, str) else as_list(given, name)
    if len(values) != len(items):
        raise HumorJaxError(f"There are {len(values)} {name} but {len(items)} {items_name}.")
    return values


def _parse_each(
    parse: Callable[[str, str], Edit], pairs: Iterable[tuple[Any, Any]], noun: str
) -> list[Edit]:
    parsed = []
    for number, pair in enumerate(pairs, 1):
        try:
            if others := [value for value in pair if not isinstance(value, str)]:
                raise ValueError(f"expected text, not {others[0]!r}")
            parsed.append(parse(*pair))
        except ValueError as error:
            raise HumorJaxError(f"{noun} {number}: {error}.") from None
    return parsed
