"""Low-rank adaptation (LoRA, Hu et al. 2021) of a transformer's linear layers, as PEFT does it.

An adapted layer computes `x @ kernel + dropout(x) @ A @ B * alpha / rank`, and training changes
only A and B. They are parameters beside the kernel, named `lora_a` and `lora_b`.

Where one kernel holds the queries, keys and values side by side, each of the three has its own A
and B, and those lie side by side too. So `lora_a` is [inputs, parts * rank] and `lora_b` is
[rank, outputs], with a leading axis if the layers are stacked.
"""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt32

from humor_jax.batching.batch import Params, Tensor
from humor_jax.config.schema import LoraConfig
from humor_jax.models.layers import Dense, Seed, seeded_dropout, uniform
from humor_jax.models.ops import matmul


class Adapter(nnx.Param):
    """One of LoRA's two small matrices. It is held in float32, whatever the run's precision."""


class AdaptedDense(Dense):
    """A linear layer with a low-rank update. It shares the kernel and the bias of `base`."""

    seeds: Seed = None  # A dropout seed for each part, which `with_dropout` sets during a step.

    def __init__(self, base: Dense, a: Array, config: LoraConfig) -> None:
        self.kernel, self.bias = base.kernel, base.bias
        self.dtype, self.parts, self.config = base.dtype, base.parts, config
        *stack, _, outputs = base.kernel.shape
        self.lora_a = Adapter(a)
        self.lora_b = Adapter(jnp.zeros((*stack, config.rank, outputs), jnp.float32))

    def product(self, x: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
        # One cast serves both products, so the backward pass keeps one copy of the input.
        x, a = x.astype(self.dtype), self.lora_a[...]
        if self.seeds is None:
            low = matmul(x, a, self.dtype)
        else:
            # PEFT draws a mask for each pair, so the pairs cannot share this product.
            pairs = zip(jnp.split(a, self.parts, axis=1), self.seeds, strict=True)
            low = jnp.hstack([_dropped_product(x, *pair, self.config.dropout) for pair in pairs])
        b = _scaled_block_diagonal(self.lora_b[...], self.parts, self.config)
        return super().product(x) + matmul(low, b, self.dtype)


@partial(jax.checkpoint, static_argnums=3)
def _dropped_product(x: Array, a: Array, seed: Seed, rate: float) -> Array:
    """Compute `dropout(x) @ a`. The backward pass draws the mask again instead of keeping it."""
    return matmul(seeded_dropout(x, rate, seed), a, x.dtype.name)


def _scaled_block_diagonal(
    b: Float[Tensor, "*stack rank outputs"], parts: int, config: LoraConfig
) -> Float[Tensor, "*stack parts_by_rank outputs"]:
    """Put each part's B on the diagonal of one matrix, so that one product applies them all."""
    *stack, rank, outputs = b.shape
    is_own_column = np.arange(parts)[:, None, None] == np.arange(outputs) // (outputs // parts)
    factors = (is_own_column * config.alpha / rank).astype(np.float32)
    return (b[..., None, :, :] * factors).reshape(*stack, parts * rank, outputs)


def adapt(blocks: Mapping[range, nnx.Module], config: LoraConfig, rngs: nnx.Rngs) -> None:
    """Give every linear layer of these blocks an adapter, in place.

    Each key says which of the encoder's layers its block holds: one, or several as a stack. As in
    PEFT, A starts uniform within 1/sqrt(inputs) of zero, and B starts at zero.
    """
    assert config.rank is not None
    layers = max(run.stop for run in blocks)
    for name, dense in _linear_layers(next(iter(blocks.values()))).items():
        # One draw covers all the layers, so the initial values do not depend on the stacking.
        inputs = dense.kernel.shape[-2]
        drawn = uniform(rngs, (layers, inputs, dense.parts * config.rank), inputs)
        for run, block in blocks.items():
            a = drawn[run.start] if len(run) == 1 else drawn[run.start : run.stop]
            setattr(block, name, AdaptedDense(getattr(block, name), a, config))


def count_pairs(block: nnx.Module) -> int:
    """How many pairs of A and B one layer has. Each pair takes a dropout seed of its own."""
    return sum(dense.parts for dense in _adapted_layers(block))


def with_dropout(block: nnx.Module, seeds: UInt32[Array, "pairs 2"]) -> nnx.Module:
    """Return a copy of one layer whose adapters drop inputs, by masks drawn from `seeds`."""
    block = nnx.clone(block)
    for dense in _adapted_layers(block):
        dense.seeds, seeds = seeds[: dense.parts], seeds[dense.parts :]
    return block


def merged(params: Mapping[str, Tensor], config: LoraConfig) -> Params:
    """Add each adapter's update to its kernel, and return the plain model's parameters.

    The arrays may be NumPy's or JAX's, and stacked or not. Each sum is computed in float32, and
    rounded to the kernel's own precision. Layers without adapters are returned as they are.
    """
    plain = dict(params)
    for layer in [name.removesuffix(".lora_a") for name in params if name.endswith(".lora_a")]:
        a, b = plain.pop(f"{layer}.lora_a"), plain.pop(f"{layer}.lora_b")
        with jax.default_matmul_precision("highest"):
            update = a @ _scaled_block_diagonal(b, a.shape[-1] // b.shape[-2], config)
        kernel = plain[f"{layer}.kernel"]
        plain[f"{layer}.kernel"] = (update + kernel).astype(kernel.dtype, copy=False)
    return plain


def _linear_layers(block: nnx.Module) -> dict[str, Dense]:
    return {name: child for name, child in sorted(vars(block).items()) if isinstance(child, Dense)}


def _adapted_layers(block: nnx.Module) -> list[AdaptedDense]:
    return [dense for dense in _linear_layers(block).values() if isinstance(dense, AdaptedDense)]
