"""A frozen encoder's vectors, from the feature cache as far as it has them."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.views import Views
from humor_jax.inference.encoding import encode, pack
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import Devices
from humor_jax.runs.feature_cache import FeatureStore

_SHARD_SPANS = 2048  # The most that an interrupted pass loses.
_LINE_SECONDS = 15

log = logging.getLogger(__name__)


def cache_name(fingerprint: str, model: Siamese) -> str:
    return f"{fingerprint[:24]}-{model.execution.dtype}"


def vectors_shape(model: Siamese, views: Views) -> tuple[int, ...]:
    """Of what `cached_vectors` gives."""
    encoder = model.encoder.abstract
    pooled = jax.ShapeDtypeStruct((len(views.spans), 2, encoder.depth, encoder.size), np.float32)
    return jax.eval_shape(model.head.abstract.select, pooled).shape


def cached_vectors(
    model: Siamese,
    views: Views,
    store: FeatureStore,
    name: str,
    weights: Callable[[], Params],
    devices: Devices,
) -> NDArray:
    """What the head reads from each span. `weights` are asked for only if `store` lacks some."""
    select, keys = model.head.abstract.select, views.keys()
    vectors = np.empty(vectors_shape(model, views), np.float32)
    missing = {key: place for place, key in enumerate(keys)}
    for stored, pooled in store.shards(name, missing):
        hits = [i for i, key in enumerate(stored) if key in missing]
        vectors[[missing.pop(stored[i]) for i in hits]] = np.asarray(select(pooled))[hits]
    if not missing:
        return vectors

    # In order of sequence, so that the spans of one sequence fall in one pass.
    todo = np.array(sorted(missing.values(), key=lambda place: views.spans[place, 0]))
    params, progress, done = weights(), _Progress(len(todo)), 0
    for places in np.array_split(todo, -(-len(todo) // _SHARD_SPANS)):
        packed = pack(views, places, devices)

        def report(share: float, before: int = done, size: int = len(places)) -> None:
            progress.update(before + share * size)

        pooled = np.asarray(encode(Siamese.pool, model, params, packed, devices, report))
        store.add(name, ([keys[place] for place in places], pooled[: len(places)]))
        vectors[places] = select(pooled[: len(places)])
        done += len(places)
        progress.update(done)
    return vectors


class _Progress:
    """A line now and then. The rate counts from the first update, and so leaves out compiling."""

    def __init__(self, total: int) -> None:
        self._total, self._shown = total, time.monotonic()
        self._first: tuple[float, float] | None = None
        if total > _SHARD_SPANS:
            log.info("Encoding %d views.", total)

    def update(self, done: float) -> None:
        now = time.monotonic()
        began, before = self._first = self._first or (now, done)
        if done > before and now - self._shown >= _LINE_SECONDS:
            left = timedelta(seconds=round((now - began) / (done - before) * (self._total - done)))
            log.info(
                "Encoding %d views: %d%%, %s left", self._total, 100 * done / self._total, left
            )
            self._shown = now
