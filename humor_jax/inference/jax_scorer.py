"""Grading with one JAX model, for a loaded `Model` and for validation during training.

Usually one compiled program leads from tokens to grades. A `cacheable` model, whose head reads only
the pooled vectors of a frozen encoder, has two: one for the encoder and one for the head. The
vectors between them can then come from the feature cache.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.packing import MIN_WIDTH
from humor_jax.batching.views import Views, make_views, too_long
from humor_jax.config.schema import Config, Scale
from humor_jax.data.rows import Rows
from humor_jax.inference.cached import cache_names, cached_vectors
from humor_jax.inference.calls import Calls
from humor_jax.inference.scorer import Chunk, Output, Scorer, clip, distinct
from humor_jax.inference.shapes import CallSize, usual_call_sizes
from humor_jax.models.features import Features
from humor_jax.models.heads.base import EditVectors
from humor_jax.models.layers import Dense
from humor_jax.models.siamese import Siamese
from humor_jax.models.transposed import Transposed
from humor_jax.preprocessing import Edit
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs.feature_cache import FeatureStore
from humor_jax.runtime.devices import Devices
from humor_jax.runtime.forks import refuse_forked_child

_MOST_TRANSPOSED_BYTES = 2**29  # This has room for the matrices of a base-size encoder.


def _grade(
    model: Siamese, params: Params, inputs: Batch | EditVectors, features: Features | None = None
) -> dict[Output, Array]:
    """The function that is compiled. It starts from tokens, or from a frozen encoder's vectors.

    It returns the embeddings with the grades, so that asking for them compiles nothing more.
    """
    if isinstance(inputs, Batch):
        spans = model.read(params, inputs)
        inputs = spans.reshape(-1, model.views, *spans.shape[1:])
    return {
        "grades": model.grade(params, inputs, features),
        "embeddings": model.embed(params, inputs, features),
    }


class Prepared(NamedTuple):
    """Rows that are tokenized and packed, so that they can be graded with any parameters."""

    calls: Calls  # These grade the distinct edits.
    which: NDArray  # The index of each edit among the distinct ones.
    scale: Scale

    def queue(self, params: Params) -> Callable[[], NDArray]:
        """Start grading, and return a function that waits for the grades."""
        results = [result["grades"] for result in self.calls.launch(params)]
        return lambda: clip(self.calls.collect(results), self.scale)[self.which]


class JaxScorer(Scorer):
    def __init__(
        self,
        config: Config,
        pretrained: Pretrained,
        model: Siamese,
        devices: Devices,
        params: Params | None = None,
    ) -> None:
        """Any weights that `params` lacks are read from `pretrained` when they are first needed.

        Training passes no `params`, because they change at every step. It calls `prepare` once, and
        passes the current parameters to `Prepared.queue` for each validation.
        """
        refuse_forked_child()
        self.config, self.pretrained, self.devices = config, pretrained, devices
        self.model, self.features, self.data = model.as_far_as_read(), config.features, config.data
        self.params = self.place(params) if params else {}
        # The cache is keyed by the fingerprint of a checkpoint. A StableHLO export cannot use it,
        # because its frozen encoder is in `params` and it has no checkpoint.
        self._uses_cache = config.cacheable and self.params.keys().isdisjoint(self.model.pretrained)
        # Each value is a complete set of weights on the devices. Its key lists the matrices that
        # are transposed in that set, and is empty for the ordinary set.
        self._weights: dict[tuple[str, ...], Params] = {}

    def compute(self, chunk: Chunk, output: Output) -> NDArray:
        refuse_forked_child()
        views = self.tokenize(chunk.edits)
        devices = self._tuned_for(len(views.tokens) * chunk.chunks)
        if self._uses_cache and chunk.store is not None:
            vectors = self.cached(views, chunk.store)
        else:
            calls = self.encoder_calls(views, chunk.features, devices)
            transposed = self._transposed_in(calls)
            if transposed not in self._weights:
                self._load_weights_while_compiling(calls, transposed)
            results = calls.launch(self._weights[transposed])
            if not self.config.cacheable:  # These calls have run the head too.
                return calls.collect((result[output] for result in results), chunk.report)
            vectors = calls.collect(results, chunk.report)
        head = self._head_calls(vectors, views, chunk.features, devices)
        return head.collect(result[output] for result in head.launch(self.params))

    def prepare(self, rows: Rows, store: FeatureStore) -> Prepared:
        """Do the work of grading `rows` that does not depend on the trained parameters.

        For a cacheable model, that includes running the encoder on whatever `store` lacks.
        """
        features = rows.features(self.features)
        firsts, which = distinct(rows.edits, features)
        views, features = self.tokenize([rows.edits[i] for i in firsts]), features[firsts]
        if self.config.cacheable:
            calls = self._head_calls(self.cached(views, store), views, features, self.devices)
        else:
            calls = self.encoder_calls(views, features, self.devices)
        return Prepared(calls, which, self.data.bounds)

    def tokenize(self, edits: Sequence[Edit]) -> Views:
        return make_views(edits, self.config.views, self.pretrained.tokenizer, self.data.max_tokens)

    def too_long(self, edits: Sequence[Edit]) -> dict[Edit, str]:
        return too_long(edits, self.config.views, self.pretrained.tokenizer, self.data.max_tokens)

    def encoder_calls(
        self, views: Views, features: NDArray, devices: Devices, call_size: CallSize | None = None
    ) -> Calls:
        """Pack the tokens into calls. They return grades, or vectors for a cacheable model."""
        pack = partial(Calls.on_tokens, word_vectors=self.pretrained.vectors, call_size=call_size)
        if self.config.cacheable:
            return pack(Siamese.read, self.model, devices, views, np.arange(len(views.spans)))
        return pack(_grade, self.model, devices, views, views.examples).with_features(features)

    def cached(self, views: Views, store: FeatureStore) -> NDArray:
        """Return the vectors that the head reads from each span, encoding those not in `store`.

        In a cluster, each process fills its own store with its own devices.
        """
        names, local = cache_names(self.pretrained.fingerprint, self.model), self.devices.local
        return cached_vectors(
            self.model, views, store, names, lambda: self.devices.localize(self.frozen), local
        )

    def warm(self) -> None:
        """Load the weights, and compile every shape that headlines of a usual length need."""
        edits, features = [self._example()], np.zeros((1, len(self.features)), np.float32)
        views, devices = self.tokenize(edits), self._tuned_for(0)
        for rows, width in usual_call_sizes(devices):
            if views.lengths.sum() <= width:  # A long `views.template` never fits the narrowest.
                calls = self.encoder_calls(views, features, devices, (rows, width))
                self._load_weights_while_compiling(calls, self._transposed_in(calls))
        for count in 1, len(devices) + 1:  # A cacheable model's head has a program for each size.
            self.compute(Chunk(edits * count, features[[0] * count]), "grades")

    def frozen_encoders(self) -> list[str]:
        return [self.pretrained.fingerprint] if self._uses_cache else []

    def place(self, params: Params) -> Params:
        """Put parameters on the devices, in the precision that the model reads them in."""
        return self.devices.replicate(self.model.as_read(params))

    @cached_property
    def frozen(self) -> Params:
        """The pretrained weights, on the devices."""
        names = self.model.pretrained
        weights = self.pretrained.weights({name: self.model.dtype_of(name) for name in names})
        check_shapes(weights, {n: self.model.shapes[n] for n in names}, self.pretrained.name)
        # The arrays are moved one at a time. Otherwise a CPU would hold all of them twice.
        return {n: jax.block_until_ready(self.devices.replicate(weights.pop(n))) for n in names}

    def release_frozen(self) -> None:
        """Free the pretrained weights. They are read again if they are needed."""
        self.__dict__.pop("frozen", None)
        self._weights.clear()

    def _head_calls(
        self, vectors: NDArray, views: Views, features: NDArray, devices: Devices
    ) -> Calls:
        calls = Calls.on_vectors(_grade, self.model, devices, vectors, views.examples)
        return calls.with_features(features)

    def _tuned_for(self, tokens: int) -> Devices:
        """The devices, with XLA's autotuning on if this many tokens justify the slower compile."""
        architecture = self.model.architecture
        flops = 2 * architecture.layers * sum(architecture.layer_weights) * tokens
        return self.devices.tuned(self.config.train.autotune, flops)

    def _load_weights_while_compiling(self, calls: Calls, transposed: tuple[str, ...]) -> None:
        """Fill `self._weights[transposed]` in a second thread, while `calls` is compiled.

        Those are the two slow parts of a first call. Compiling needs only the weights' shapes, and
        JAX keeps the program for `calls.launch`.
        """
        shapes = {n: jax.ShapeDtypeStruct(self.model.shapes[n][::-1], "f4") for n in transposed}
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(self._load_weights, transposed)
            calls.lower(self.params | {n: Transposed(x) for n, x in shapes.items()}).compile()
            loading.result()

    def _load_weights(self, transposed: tuple[str, ...]) -> None:
        if transposed in self._weights:
            return
        params = self.params
        if not self.model.shapes.keys() <= params.keys():
            params = self.frozen | params
        copies = {name: Transposed(np.asarray(params[name]).T) for name in transposed}
        self._weights[transposed] = params | self.devices.replicate(copies)

    def _transposed_in(self, calls: Calls) -> tuple[str, ...]:
        """Name the matrices to transpose for `calls`. That is faster only for one short row."""
        return self._transposable if calls.tokens <= MIN_WIDTH * len(self.devices) else ()

    @cached_property
    def _transposable(self) -> tuple[str, ...]:
        """The encoder's matrices, if a second, transposed copy of them is worth its memory.

        For a few float32 tokens on a CPU, the product with such a copy is faster. See `Transposed`.
        """
        encoder = self.model.encoder
        if not self.devices.is_cpu or self.model.execution.dtype != "float32":
            return ()
        layers = [node for _, node in nnx.iter_graph(encoder.abstract) if isinstance(node, Dense)]
        kernels = {id(layer.kernel) for layer in layers}
        names = tuple(name for name, x in encoder.variables.items() if id(x) in kernels)
        small = 4 * sum(prod(encoder.shapes[name]) for name in names) <= _MOST_TRANSPOSED_BYTES
        return names if small else ()
