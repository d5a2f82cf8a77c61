"""Grading with one model's parameters. A loaded `Model` and validation both do it here.

A trained encoder and its head are one program, from tokens to grades. A frozen encoder that the
head only pools is a program of its own, since its vectors may come from the feature cache.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.packing import MIN_WIDTH
from humor_jax.batching.views import Views, make_views
from humor_jax.config.schema import Config, Scale
from humor_jax.data.headlines import Edit
from humor_jax.data.rows import Rows
from humor_jax.inference.cached import cache_names, cached_vectors
from humor_jax.inference.calls import Calls
from humor_jax.inference.scorer import Chunk, Scorer, clip, distinct
from humor_jax.inference.shapes import Grid, usual_grids
from humor_jax.models.features import Features
from humor_jax.models.heads.base import EditVectors, Embedded
from humor_jax.models.layers import Dense
from humor_jax.models.siamese import Siamese
from humor_jax.models.transposed import Transposed
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs.feature_cache import FeatureStore
from humor_jax.runtime.devices import Devices

_MOST_TRANSPOSED_BYTES = 2**29  # Enough for an encoder of the base size.


class Graded(NamedTuple):
    """Both come from one program, so that explaining a grade compiles nothing more."""

    grades: Float[Array, "edits"]
    embeddings: Embedded


def _grade(
    model: Siamese, params: Params, inputs: Batch | EditVectors, features: Features | None = None
) -> Graded:
    if isinstance(inputs, Batch):
        spans = model.read(params, inputs)
        inputs = spans.reshape(-1, model.views, *spans.shape[1:])
    return Graded(model.grade(params, inputs, features), model.embed(params, inputs, features))


class Prepared(NamedTuple):
    """Rows that are ready to be graded with any parameters, so validation makes them once."""

    calls: Calls  # Over the distinct edits.
    which: NDArray  # Which of those each edit is.
    scale: Scale

    def queue(self, params: Params) -> Callable[[], NDArray]:
        """Start grading, and return a function that waits for the grades."""
        results = [graded.grades for graded in self.calls.launch(params)]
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
        """`params` need not include a frozen encoder's. Training has none yet, and `prepare`s."""
        self.config, self.pretrained, self.devices = config, pretrained, devices
        self.model, self.features, self.data = model.as_far_as_read(), config.features, config.data
        self.params = self.place(params) if params else {}
        self._complete: dict[tuple[str, ...], Params] = {}  # By which of them are transposed.

    def tokenize(self, edits: Sequence[Edit]) -> Views:
        return make_views(edits, self.config.views, self.pretrained.tokenizer)

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        return self._run(chunk, lambda graded: graded.grades)

    def embed_chunk(self, chunk: Chunk) -> NDArray:
        return self._run(chunk, lambda graded: graded.embeddings)

    def prepare(self, rows: Rows, store: FeatureStore) -> Prepared:
        """If the model is `cacheable`, this encodes what `store` lacks. Otherwise it only packs."""
        features = rows.features(self.features)
        firsts, which = distinct(rows.edits, features)
        chunk = Chunk([rows.edits[i] for i in firsts], features[firsts], store)
        calls = self._grading(chunk, self.tokenize(chunk.edits), self.devices)
        return Prepared(calls, which, self.data.bounds)

    def encoder_calls(
        self, views: Views, features: NDArray, devices: Devices, grid: Grid | None = None
    ) -> Calls:
        """Those that run the encoder when no cache is used."""
        pack = partial(Calls.on_tokens, word_vectors=self.pretrained.vectors, grid=grid)
        if self.config.cacheable:
            return pack(Siamese.read, self.model, devices, views, np.arange(len(views.spans)))
        return pack(_grade, self.model, devices, views, views.examples).with_features(features)

    def cached(self, views: Views, store: FeatureStore) -> NDArray:
        """What the head reads from each span. Every process fills its own `store`."""
        names, local = cache_names(self.pretrained.fingerprint, self.model), self.devices.local
        return cached_vectors(
            self.model, views, store, names, lambda: self.devices.localize(self.frozen), local
        )

    def warm(self) -> None:
        """Compile the shapes of every call whose headlines are of a usual length."""
        edits, features = [self._example()] * 2, np.zeros((2, len(self.features)), "f4")
        views, devices = self.tokenize(edits[:1]), self.devices.tuned(self.config.train.autotune, 0)
        for rows, width in usual_grids(devices):
            if views.lengths.sum() <= width:  # A long `views.template` never fits the narrowest.
                calls = self.encoder_calls(views, features, devices, (rows, width))
                calls.lower(self._params_for(calls)).compile()
        for count in 1, len(devices) + 1:  # The sizes of the head's own program, if it has one.
            self.grade_chunk(Chunk(edits[:1] * count, features[[0] * count]))

    def frozen_encoders(self) -> list[str]:
        return [self.pretrained.fingerprint] if self.config.cacheable else []

    def place(self, params: Params) -> Params:
        return self.devices.replicate(self.model.as_read(params))

    @cached_property
    def frozen(self) -> Params:
        """The pretrained weights, on the devices."""
        names = self.model.pretrained
        weights = self.pretrained.weights({name: self.model.dtype_of(name) for name in names})
        check_shapes(weights, {n: self.model.shapes[n] for n in names}, self.pretrained.name)
        # One at a time, or a CPU would hold them all twice.
        return {n: jax.block_until_ready(self.devices.replicate(weights.pop(n))) for n in names}

    def release_frozen(self) -> None:
        """Free the pretrained weights. They are read again if they are needed."""
        self.__dict__.pop("frozen", None)
        self._complete.clear()

    def _run(self, chunk: Chunk, wanted: Callable[[Graded], Array]) -> NDArray:
        views, shape = self.tokenize(chunk.edits), self.model.architecture
        flops = 2 * shape.layers * sum(shape.layer_weights) * len(views.tokens) * chunk.chunks
        calls = self._grading(chunk, views, self.devices.tuned(self.config.train.autotune, flops))
        results = map(wanted, calls.launch(self._params_for(calls)))
        return calls.collect(results, chunk.report if calls.runs_encoder else None)

    def _grading(self, chunk: Chunk, views: Views, devices: Devices) -> Calls:
        """The calls that end in grades. A frozen encoder's own calls are made on the way."""
        if not self.config.cacheable:
            return self.encoder_calls(views, chunk.features, devices)
        if chunk.store is not None:
            vectors = self.cached(views, chunk.store)
        else:
            reading = self.encoder_calls(views, chunk.features, devices)
            vectors = reading.run(self._params_for(reading), chunk.report)
        calls = Calls.on_vectors(_grade, self.model, devices, vectors, views.examples)
        return calls.with_features(chunk.features)

    def _params_for(self, calls: Calls) -> Params:
        """All that the calls read. What is not yet on the devices is put there as they compile."""
        if not calls.runs_encoder:
            return self.params
        one_row = calls.tokens <= MIN_WIDTH * len(self.devices)
        names = self._transposable if one_row else ()
        if not names and self.model.shapes.keys() <= self.params.keys():
            return self.params
        if names not in self._complete:
            shapes = {n: jax.ShapeDtypeStruct(self.model.shapes[n][::-1], "f4") for n in names}
            with ThreadPoolExecutor(1) as pool:
                reading = pool.submit(self._completed, names)
                stand_ins = {name: Transposed(shape) for name, shape in shapes.items()}
                calls.lower(self.params | stand_ins).compile()  # JAX keeps it for the call.
                self._complete[names] = reading.result()
        return self._complete[names]

    def _completed(self, transposed: Sequence[str]) -> Params:
        params = self.params
        if not self.model.shapes.keys() <= params.keys():
            params = self.frozen | params
        copies = {name: Transposed(np.asarray(params[name]).T) for name in transposed}
        return params | self.devices.replicate(copies)

    @cached_property
    def _transposable(self) -> tuple[str, ...]:
        """The matrices of which a CPU keeps a second copy, to grade an edit or two sooner."""
        encoder = self.model.encoder
        if not self.devices.is_cpu or self.model.execution.dtype != "float32":
            return ()
        layers = [node for _, node in nnx.iter_graph(encoder.abstract) if isinstance(node, Dense)]
        kernels = {id(layer.kernel) for layer in layers}
        names = tuple(name for name, x in encoder.variables.items() if id(x) in kernels)
        small = 4 * sum(prod(encoder.shapes[name]) for name in names) <= _MOST_TRANSPOSED_BYTES
        return names if small else ()
