"""What the one loop can minimise. Equal losses hash alike and so share a compiled step.

A loss is a weighted sum whose weights are set for the whole batch. Adding it up over devices and
microbatches therefore gives the batch's loss, however unevenly the rows fall.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jaxtyping import Array

from humor_jax.batching.batch import Graded, Params
from humor_jax.models.layers import Key
from humor_jax.models.siamese import Siamese

# Arrays that travel with the parameters but are no part of the model.
FEATURES = "training.features"  # Cached features, by reading.
SLOTS = "training.slots"  # For each token id, its row in a table cut down to the ids in use.
OFFSET = "training.offset"  # How much higher FunLines is graded.

Loss = Callable[[Params, Graded, Key], Array]


@dataclass(frozen=True)
class TokenLoss:
    model: Siamese

    def __call__(self, arrays: Params, graded: Graded, key: Key) -> Array:
        batch = graded.inputs
        if SLOTS in arrays:
            batch = batch._replace(tokens=arrays[SLOTS][batch.tokens])
        return _squared_error(self.model(arrays, batch, key), arrays, graded)


@dataclass(frozen=True)
class CachedLoss:
    model: Siamese

    def __call__(self, arrays: Params, graded: Graded, key: Key) -> Array:
        grades = self.model.grade(arrays, arrays[FEATURES][graded.inputs], key)
        return _squared_error(grades, arrays, graded)


@dataclass(frozen=True)
class MaskedLoss:
    model: Siamese

    def __call__(self, arrays: Params, graded: Graded, key: Key) -> Array:
        logits = self.model.logits(arrays, graded.inputs, key)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, graded.targets)
        return jnp.sum(graded.weights * errors)


def _squared_error(grades: Array, arrays: Params, graded: Graded) -> Array:
    if OFFSET in arrays:
        grades += arrays[OFFSET] * graded.sources
    return jnp.sum(graded.weights * jnp.square(grades - graded.targets))
