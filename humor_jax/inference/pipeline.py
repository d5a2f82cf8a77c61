"""One model's way from edits to grades. `Model` and validation both take it.

edits -> `views` -> `prepare` packs them -> `run` encodes them and applies the head -> `finish`.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.views import Views, make_views
from humor_jax.config.schema import Config
from humor_jax.data.headlines import Edit
from humor_jax.inference import encoding
from humor_jax.inference.cached import cache_names, cached_vectors
from humor_jax.inference.encoding import FEWEST_RESULTS, Packed, encode, pack
from humor_jax.inference.progress import OnProgress
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs.feature_cache import FeatureStore
from humor_jax.runtime.devices import Devices

LOWEST, HIGHEST = 0.0, 3.0
_FEW_EDITS, _HEAD_EDITS = 32, 512  # In one call of the head.

Method = Callable[[Siamese, Params, Array, Array | None], Array]  # `Siamese.grade` or `embed`.


class Prepared(NamedTuple):
    """All that does not depend on the trained parameters, so validation makes it once."""

    inputs: Packed | Array  # Tokens to encode, or the cached vectors of every span.
    spans: NDArray  # [calls of the head, edits, views], for the distinct edits.
    features: NDArray  # [calls of the head, edits, features]
    back: NDArray  # Which of the distinct edits each edit is.


class Pipeline:
    def __init__(
        self, config: Config, pretrained: Pretrained, model: Siamese, devices: Devices
    ) -> None:
        self.config, self.pretrained, self.devices = config, pretrained, devices
        self.model = model.as_far_as_read()

    def views(self, edits: Sequence[Edit]) -> Views:
        return make_views(edits, self.config.views, self.pretrained.tokenizer)

    def prepare(self, views: Views, features: NDArray, store: FeatureStore | None) -> Prepared:
        inputs: Packed | Array
        if store is not None and self.config.cacheable:
            vectors = self.cached(views, store)
            spare = [(0, -len(vectors) % FEWEST_RESULTS), (0, 0), (0, 0)]
            inputs = self.devices.replicate(np.pad(vectors, spare))
        else:
            inputs = pack(views, np.arange(len(views.spans)), self.devices, self.pretrained.vectors)
        # Grading each distinct edit once also makes a pair of equal edits an exact tie.
        keys = np.hstack([views.examples, features])
        _, distinct, back = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        size = _FEW_EDITS if len(distinct) <= _HEAD_EDITS else _HEAD_EDITS
        calls = np.pad(distinct, (0, -len(distinct) % size)).reshape(-1, size)
        return Prepared(inputs, views.examples[calls], features[calls], back.ravel())

    def run(
        self,
        params: Params,
        prepared: Prepared,
        method: Method = Siamese.grade,
        report: OnProgress | None = None,
    ) -> list[Array]:
        """Queue the work and return at once. A frozen encoder need not be among `params`."""
        model, vectors = self.model, prepared.inputs
        if isinstance(vectors, Packed):
            whole = params
            if not model.shapes.keys() <= params.keys():
                whole = self._frozen_while_compiling(params, vectors) | params
            vectors = encode(Siamese.read, model, whole, vectors, self.devices, report)
        head = {name: params[name] for name in model.shapes.keys() - model.encoder.shapes.keys()}
        calls = zip(prepared.spans, prepared.features, strict=True)
        return [_apply_head(method, model, head, vectors, *call) for call in calls]

    @staticmethod
    def finish(prepared: Prepared, results: Sequence[Array]) -> NDArray:
        """Wait for `run`, and give a row for each edit."""
        return np.concatenate([np.asarray(result) for result in results])[prepared.back]

    def cached(self, views: Views, store: FeatureStore) -> NDArray:
        """Every process fills its own cache, since they need not share one."""
        names, local = cache_names(self.pretrained.fingerprint, self.model), self.devices.local
        return cached_vectors(
            self.model, views, store, names, lambda: self.devices.localize(self.frozen), local
        )

    def place(self, params: Params) -> Params:
        return self.devices.replicate(self.model.as_read(params))

    @cached_property
    def frozen(self) -> Params:
        names = self.model.pretrained
        weights = self.pretrained.weights({name: self.model.dtype_of(name) for name in names})
        check_shapes(weights, {n: self.model.shapes[n] for n in names}, self.pretrained.name)
        # One at a time, or a CPU would hold them all twice.
        return {n: jax.block_until_ready(self.devices.replicate(weights.pop(n))) for n in names}

    def lower(self, method: encoding.Method, params: Params, packed: Packed) -> Any:
        """The encoder's program. It needs only the shapes of the pretrained weights."""
        model, devices = self.model, self.devices
        shapes = {
            name: jax.ShapeDtypeStruct(model.shapes[name], model.dtype_of(name))
            for name in model.pretrained
        }
        arguments = devices.describe(shapes | params), devices.describe(packed.batches[0], True)
        return encoding.compiled(method, model, devices).lower(*arguments)

    def _frozen_while_compiling(self, params: Params, packed: Packed) -> Params:
        if "frozen" not in vars(self):
            with ThreadPoolExecutor(1) as pool:
                reading = pool.submit(lambda: self.frozen)
                self.lower(Siamese.read, params, packed).compile()  # JAX keeps it for the call.
                reading.result()
        return self.frozen

    def release_frozen(self) -> None:
        """Free a frozen encoder's weights. They are read again if they are needed."""
        self.__dict__.pop("frozen", None)


def clip(grades: NDArray) -> NDArray:
    """To the judges' scale. What is not finite becomes NaN, so that it cannot pass for a grade."""
    return np.where(np.isfinite(grades), np.clip(grades, LOWEST, HIGHEST), np.nan)


@jax.jit(static_argnums=(0, 1))
def _apply_head(
    method: Method, model: Siamese, params: Params, vectors: Array, spans: Array, features: Array
) -> Array:
    return method(model, params, vectors[spans], features)
