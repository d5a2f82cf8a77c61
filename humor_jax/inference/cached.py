"""A frozen encoder's vectors, from the feature cache as far as it has them."""

import logging
from collections.abc import Callable, Sequence
from math import prod
from urllib.parse import quote

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.views import Views
from humor_jax.config.schema import EncoderConfig
from humor_jax.inference.encoding import FEWEST_RESULTS, encode, pack
from humor_jax.inference.progress import ProgressLog, part_of
from humor_jax.models.siamese import Siamese
from humor_jax.runs.feature_cache import FeatureStore
from humor_jax.runtime.devices import Devices

_SHARD_SPANS = 2048  # The most that an interrupted pass loses.
_SHARD_BYTES = 2**29  # Beyond this, shards are as small as an encoder's results come.

log = logging.getLogger(__name__)


def cache_names(fingerprint: str, model: Siamese) -> list[str]:
    """Where a model's vectors go, and then where others that would serve it are."""
    kind, execution = model.encoder_part[1].kind, model.execution
    whole = f"{fingerprint[:24]}-{execution.dtype}"
    if kind != EncoderConfig().kind:
        whole += f"-{quote(kind, safe='')}"
    return [f"{whole}-{execution.layers}", whole] if execution.layers else [whole]


def vectors_shape(model: Siamese, views: Views) -> tuple[int, ...]:
    """Of what `cached_vectors` gives."""
    pooled = jax.ShapeDtypeStruct((len(views.spans), *_pooled_shape(model)), np.float32)
    return jax.eval_shape(model.head.abstract.select, pooled).shape


def _pooled_shape(model: Siamese) -> tuple[int, int, int]:
    encoder, layers = model.encoder.abstract, model.execution.layers
    return encoder.pools, layers + 1 if layers else encoder.depth, encoder.size


def cached_vectors(
    model: Siamese,
    views: Views,
    store: FeatureStore,
    names: Sequence[str],
    weights: Callable[[], Params],
    devices: Devices,
) -> NDArray:
    """What the head reads from each span. `weights` are asked for only if `store` lacks some."""
    select, keys = model.head.abstract.select, views.keys()
    vectors = np.empty(vectors_shape(model, views), np.float32)
    missing = {key: place for place, key in enumerate(keys)}
    for stored, pooled in (shard for name in names for shard in store.shards(name, missing)):
        hits = [i for i, key in enumerate(stored) if key in missing]
        vectors[[missing.pop(stored[i]) for i in hits]] = np.asarray(select(pooled))[hits]
    if not missing:
        return vectors

    # In order of sequence, so that the spans of one sequence fall in one pass.
    todo = np.array(sorted(missing.values(), key=lambda place: views.spans[place, 0]))
    params, progress = weights(), ProgressLog(f"Encoding {len(todo)} views")
    large = 4 * prod(_pooled_shape(model)) * _SHARD_SPANS > _SHARD_BYTES
    shards = np.array_split(todo, -(-len(todo) // (FEWEST_RESULTS if large else _SHARD_SPANS)))
    if len(shards) > 1:
        log.info("Encoding %d views.", len(todo))
    for number, places in enumerate(shards):
        packed, report = pack(views, places, devices), part_of(progress, number, len(shards))
        pooled = np.asarray(encode(Siamese.pool, model, params, packed, devices, report))
        store.add(names[0], ([keys[place] for place in places], pooled[: len(places)]))
        vectors[places] = select(pooled[: len(places)])
        report(1)
    return vectors
