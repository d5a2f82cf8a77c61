"""Grading the dev rows with a snapshot of the model, while training continues."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows
from humor_jax.inference.intervals import Interval, interval_on
from humor_jax.inference.jax_scorer import JaxScorer, Prepared
from humor_jax.runs.feature_cache import DiskStore


class Validated(NamedTuple):
    metrics: Metrics  # These are empty in a refit, which has no rows left to validate on.
    interval: Interval | None = None

    @classmethod
    def of(cls, dev: Rows, grades: NDArray) -> Self:
        return cls(dev.evaluate(grades), interval_on(dev, grades))


class Validator:
    """Measures a snapshot on held-out rows.

    This base class measures nothing. A refit uses it, because it has no rows left to validate on.
    """

    @property
    def encoder_calls(self) -> int:
        """The number of times that one validation calls the program from `lower`."""
        return 0

    def lower(self, params: Params) -> Any:
        raise NotImplementedError

    def prepare(self) -> None:
        """Do the work that all validations share, such as tokenizing and packing the dev rows."""

    def __call__(self, params: Params) -> Callable[[], Validated]:
        """Queue a validation, and return a function that waits for its result."""
        return lambda: Validated({})


class DevGrades(Validator):
    """Validates by grading the dev rows with the same scorer that a loaded model uses."""

    def __init__(self, scorer: JaxScorer, dev: Rows) -> None:
        self._scorer, self._dev = scorer, dev

    @property
    def encoder_calls(self) -> int:
        return 0 if self._scorer.config.cacheable else len(self._prepared.calls)

    def lower(self, params: Params) -> Any:
        return self._prepared.calls.lower(params)

    def prepare(self) -> None:
        self._prepared  # noqa: B018

    def __call__(self, params: Params) -> Callable[[], Validated]:
        wait = self._prepared.queue(params)
        return lambda: Validated.of(self._dev, wait())

    @cached_property
    def _prepared(self) -> Prepared:
        return self._scorer.prepare(self._dev, DiskStore())
