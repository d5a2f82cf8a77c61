"""A frozen encoder's vectors, from the feature cache as far as it has them."""

import logging
from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.views import Views
from humor_jax.inference.encoding import encode, pack
from humor_jax.inference.progress import Progress, part_of
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import Devices
from humor_jax.runs.feature_cache import FeatureStore

_SHARD_SPANS = 2048  # The most that an interrupted pass loses.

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
    params, progress = weights(), Progress(f"Encoding {len(todo)} views")
    shards = np.array_split(todo, -(-len(todo) // _SHARD_SPANS))
    if len(shards) > 1:
        log.info("Encoding %d views.", len(todo))
    for number, places in enumerate(shards):
        packed, report = pack(views, places, devices), part_of(progress, number, len(shards))
        pooled = np.asarray(encode(Siamese.pool, model, params, packed, devices, report))
        store.add(name, ([keys[place] for place in places], pooled[: len(places)]))
        vectors[places] = select(pooled[: len(places)])
        report(1)
    return vectors
