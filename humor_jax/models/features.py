"""Standardising the numeric columns of `data.features`, before a head reads them."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from numpy.typing import NDArray

Features = Float[Array, "edits features"]


class Standardise(nnx.Module):
    """Scales each column by its mean and standard deviation in the training rows.

    That makes the columns about as large as the components of the encoder's vectors. The mean and
    the deviation are stored with the model, and are never trained.
    """

    def __init__(self, train: NDArray) -> None:
        deviation = train.std(axis=0, dtype=np.float64)
        self.mean = nnx.Variable(jnp.asarray(train.mean(axis=0, dtype=np.float64), jnp.float32))
        self.deviation = nnx.Variable(jnp.asarray(np.where(deviation, deviation, 1), jnp.float32))

    def __call__(self, features: Features) -> Features:
        return (features - self.mean[...]) / self.deviation[...]
