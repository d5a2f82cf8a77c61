"""The scoring function as portable StableHLO, with symbolic batch size and length."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from humor_jax.batching.batch import Batch, Params
from humor_jax.config.schema import Scale
from humor_jax.models.siamese import Siamese

PLATFORMS = ("cpu", "cuda", "tpu")


def serialize(model: Siamese, params: Params, takes_vectors: bool, scale: Scale) -> bytes:
    """Export `score(params, tokens, types, bounds[, vectors][, features])`: see docs/export.md."""

    def score(
        params: Params,
        tokens: Int[Array, "edits views length"],
        types: Int[Array, "edits views length"],
        bounds: Int[Array, "edits views 5"],
        *rest: Array,
    ) -> Float[Array, "edits"]:
        batch = _one_per_row(tokens, types, bounds, rest[0] if takes_vectors else None)
        outputs = model(params, batch, rest[-1] if model.features else None)
        grades = model.loss.grades(outputs)
        return jnp.where(jnp.isfinite(grades), jnp.clip(grades, *scale), jnp.nan)

    edits, length = jax.export.symbolic_shape("edits, length")
    grid = (edits, model.views, length)
    inputs = [jax.ShapeDtypeStruct(shape, jnp.int32) for shape in (grid, grid, (*grid[:2], 5))]
    if takes_vectors:
        inputs.append(jax.ShapeDtypeStruct((*grid, model.architecture.size), jnp.float32))
    if model.features:
        inputs.append(jax.ShapeDtypeStruct((edits, model.features), jnp.float32))
    weights = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in params.items()}
    # Source locations would put this machine's paths into a file that is meant to be shared.
    frames = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        exported = jax.export.export(jax.jit(score), platforms=PLATFORMS)(weights, *inputs)
    finally:
        jax.config.update("jax_traceback_in_locations_limit", frames)
    return bytes(exported.serialize())


def _one_per_row(tokens: Array, types: Array, bounds: Array, vectors: Array | None) -> Batch:
    """Turn the program's padded inputs into a packed batch that has one sequence in each row."""
    rows, length = tokens.shape[0] * tokens.shape[1], tokens.shape[2]
    bounds = bounds.reshape(rows, 5)
    row, column = jnp.arange(rows)[:, None], jnp.arange(length)
    real = column < bounds[:, :1]
    in_span = (bounds[:, 3:4] <= column) & (column < bounds[:, 4:])
    return Batch(
        tokens=tokens.reshape(rows, length),
        positions=jnp.where(real, column, 0),
        types=types.reshape(rows, length),
        segments=jnp.where(real, row, rows),
        spans=jnp.concatenate([row, bounds[:, 1:]], axis=1),
        span_tokens=jnp.arange(rows * length),
        span_ids=jnp.where(in_span, row, rows).ravel(),
        vectors=None if vectors is None else vectors.reshape(rows, length, vectors.shape[-1]),
    )
