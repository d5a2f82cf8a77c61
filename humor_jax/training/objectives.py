"""What the one loop can minimise: a recipe's loss on its grades, or a masked language model's.

An objective is a weighted sum whose weights are set for the whole batch. Adding it up over devices
and microbatches therefore gives the batch's loss, however unevenly the rows fall.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Params, TrainBatch
from humor_jax.models.layers import Key
from humor_jax.models.siamese import Siamese

Objective = Callable[[Params, TrainBatch, Key, Array | None], Array]

# How much higher FunLines is graded. It is trained and checkpointed, but is no part of the model.
OFFSET = "training.offset"


@dataclass(frozen=True)
class Grading:
    model: Siamese
    source_offset: bool = False

    def __call__(self, params: Params, batch: TrainBatch, key: Key, cached: Array | None) -> Array:
        rows, edits = batch.labels.grades.shape
        features = (
            batch.features if batch.features is None else batch.features.reshape(rows * edits, -1)
        )
        if cached is None:
            outputs = self.model(params, batch.inputs, features, key)
        else:
            vectors = cached[batch.inputs.reshape(rows * edits, -1)]
            outputs = self.model.outputs(params, vectors, features, key)
        outputs = outputs.reshape(rows, edits, -1)
        if self.source_offset:
            outputs += params[OFFSET] * batch.labels.sources[..., None]
        # A pair's two errors are added.
        losses = self.model.loss(outputs, batch.labels).reshape(rows, -1).sum(axis=1)
        return jnp.sum(batch.weights * losses).astype(jnp.float32)


@dataclass(frozen=True)
class Unmasking:
    model: Siamese

    def __call__(self, params: Params, batch: TrainBatch, key: Key, cached: Array | None) -> Array:
        logits = self.model.logits(params, batch.inputs, key)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return jnp.sum(batch.weights * errors)
