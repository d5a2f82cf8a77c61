"""Getting a frozen encoder's vectors from the feature cache, and encoding those that it lacks."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from urllib.parse import quote

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.views import Views
from humor_jax.config.schema import EncoderConfig
from humor_jax.inference.calls import Calls
from humor_jax.inference.progress import ProgressLog, part_of
from humor_jax.models.siamese import Siamese
from humor_jax.runs.feature_cache import CacheEntry, FeatureStore
from humor_jax.runtime.devices import Devices

_ENTRY_SPANS = 2048  # The most spans in a cache entry. An interruption loses at most one entry.
_ENTRY_BYTES = 2**29  # If an encoder's entries would be larger, each gets half as many spans.

log = logging.getLogger(__name__)


def cache_names(fingerprint: str, model: Siamese) -> list[str]:
    """Return the names under which the cache may hold a model's vectors. New ones go in the first.

    A model that stops below the encoder's top layer can also use the vectors of the whole encoder,
    which are under the second name.
    """
    (encoder, config), execution = model.encoder_part, model.execution
    name = f"{fingerprint[:24]}-{execution.dtype}"
    if config.kind != EncoderConfig().kind:
        name += f"-{quote(config.kind, safe='')}"
    if not encoder.__module__.startswith("humor_jax."):
        name += f"-{_digest(replace(model, execution=replace(execution, layers=None)))}"
    return [f"{name}-{execution.layers}", name] if execution.layers else [name]


@lru_cache(maxsize=32)
def _digest(model: Siamese) -> str:
    """Hash a user's encoder by its settings and traced program, so any edit changes the hash."""
    keys = model.encoder_part[1].model_dump_json(exclude=set(EncoderConfig.model_fields))
    zero, span = np.zeros(1, int), np.array([[0, 0, 1, 0, 1]])
    one_token = Views(
        tokens=zero, types=zero, offsets=np.arange(2), spans=span, examples=zero[None]
    )
    device = Devices(tuple(jax.local_devices()[:1]))
    calls = Calls.on_tokens(Siamese.pool, model, device, one_token, one_token.examples)
    return hashlib.sha256((keys + calls.lower({}).as_text()).encode()).hexdigest()[:16]


def vectors_shape(model: Siamese, views: Views) -> tuple[int, ...]:
    """The shape of the array that `cached_vectors` would return, found without encoding."""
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
    """Return the vectors that the head reads from each span of `views`.

    Spans that `store` lacks are encoded and added to it. `weights` loads the encoder's weights, and
    is called only if some span has to be encoded.
    """
    select, keys = model.head.abstract.select, views.keys()
    vectors = np.empty(vectors_shape(model, views), np.float32)
    missing = {key: place for place, key in enumerate(keys)}
    for stored, pooled in (entry for name in names for entry in store.entries(name, missing)):
        hits = [i for i, key in enumerate(stored) if key in missing]
        vectors[[missing.pop(stored[i]) for i in hits]] = np.asarray(select(pooled))[hits]
    if not missing:
        return vectors

    # Sorting keeps the spans of one sequence together, so that it is encoded only once.
    todo = np.array(sorted(missing.values(), key=lambda place: views.spans[place, 0]))
    params, progress = weights(), ProgressLog(f"Encoding {len(todo)} views")
    large = 4 * prod(_pooled_shape(model)) * _ENTRY_SPANS > _ENTRY_BYTES
    parts = np.array_split(todo, -(-len(todo) // (_ENTRY_SPANS // (1 + large))))
    if len(parts) > 1:
        log.info("Encoding %d views.", len(todo))
    for number, places in enumerate(parts):
        calls = Calls.on_tokens(Siamese.pool, model, devices, views, places)
        pooled = calls.run(params, part_of(progress, number, len(parts)))
        store.add(names[0], CacheEntry([keys[place] for place in places], pooled))
        vectors[places] = select(pooled)
    return vectors
