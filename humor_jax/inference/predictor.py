"""Grades from one model's parameters. Validation and `Model` both go through here."""

import logging
import time
from collections.abc import Sequence
from functools import cached_property

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.packing import doubled
from humor_jax.batching.views import Views, make_views
from humor_jax.config.schema import Config
from humor_jax.data.headlines import Edit
from humor_jax.inference.reading import read_all
from humor_jax.models.siamese import Siamese
from humor_jax.parallel import Devices
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs.feature_cache import FeatureStore

LOWEST, HIGHEST = 0.0, 3.0
_SHARD_READINGS = 2048  # The most that an interrupted feature pass loses.
_HEAD_EDITS = 512

log = logging.getLogger(__name__)

_grade = jax.jit(Siamese.grade, static_argnums=0)


class Predictor:
    def __init__(
        self, config: Config, pretrained: Pretrained, devices: Devices, precision: str
    ) -> None:
        self.config, self.pretrained, self.devices = config, pretrained, devices
        self.model = Siamese.of(config, pretrained.architecture, devices.precision(precision))

    def views(self, edits: Sequence[Edit]) -> Views:
        return make_views(edits, self.config.views, self.pretrained.tokenizer)

    def grades(self, params: Params, views: Views, store: FeatureStore | None = None) -> NDArray:
        """A grade for each edit. A frozen encoder's weights need not be among `params`."""
        if store is not None and self.config.cacheable:
            return self.grade(params, self.cached_features(views, store), views.examples)
        whole = params if self.model.shapes.keys() <= params.keys() else self._frozen | params
        everything = np.arange(len(views.readings))
        features = read_all(
            Siamese.read,
            self.model,
            whole,
            self.devices,
            views,
            everything,
            self.pretrained.vectors,
        )
        return self.grade(params, features, views.examples)

    def grade(self, params: Params, features: NDArray, examples: NDArray) -> NDArray:
        """Apply the head to `features[examples]`, a fixed number of edits at a time."""
        head = {name: params[name] for name in self.model.head.shapes}
        # Grading each distinct edit once also makes a pair of equal edits an exact tie.
        distinct, back = np.unique(examples, axis=0, return_inverse=True)
        size = min(_HEAD_EDITS, doubled(8, len(distinct)))
        padded = np.pad(distinct, ((0, -len(distinct) % size), (0, 0)))
        parts = [
            _grade(self.model, head, features[padded[first : first + size]])
            for first in range(0, len(padded), size)
        ]
        return np.clip(np.concatenate(parts)[back.ravel()], LOWEST, HIGHEST)

    @property
    def cache_name(self) -> str:
        return f"{self.pretrained.fingerprint[:24]}-{self.model.execution.dtype}"

    def cached_features(self, views: Views, store: FeatureStore) -> NDArray:
        """What the head reads from each reading, encoding only what `store` lacks."""
        select, keys = self.model.head.abstract.select, views.keys()
        shape = self.model.encoder.abstract
        probe = np.zeros((1, 2, shape.depth, shape.size), np.float32)
        features = np.empty((len(keys), *select(probe).shape[1:]), np.float32)
        missing = {key: place for place, key in enumerate(keys)}
        for stored, pooled in store.shards(self.cache_name, missing):
            hits = [i for i, key in enumerate(stored) if key in missing]
            features[[missing.pop(stored[i]) for i in hits]] = np.asarray(select(pooled))[hits]

        # In order of sequence, so that readings of one sequence fall in one pass.
        todo = np.array(sorted(missing.values(), key=lambda place: views.readings[place, 0]), int)
        count, started = -(-len(todo) // _SHARD_READINGS), time.perf_counter()
        for done, places in enumerate(np.array_split(todo, count) if count else [], 1):
            pooled = read_all(Siamese.pool, self.model, self._frozen, self.devices, views, places)
            store.add(self.cache_name, ([keys[place] for place in places], pooled))
            features[places] = select(pooled)
            if count > 2:
                left = (time.perf_counter() - started) / done * (count - done)
                log.info(
                    "Encoding %d views: %d%%, %.0f s left", len(todo), 100 * done / count, left
                )
        return features

    def release_encoder(self) -> None:
        """Free a frozen encoder's weights. They are read again if they are needed."""
        self.__dict__.pop("_frozen", None)

    @cached_property
    def _frozen(self) -> Params:
        weights = self.pretrained.weights()
        check_shapes(weights, self.model.encoder.shapes, self.pretrained.name)
        return self.devices.replicate(weights)
