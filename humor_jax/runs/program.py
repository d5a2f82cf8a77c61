"""A StableHLO export's scoring function, and why it does not run when it does not."""

import re
from collections.abc import Callable
from typing import Any

import jax
from jaxlib.mlir.dialects import stablehlo

from humor_jax.errors import HumorJaxError
from humor_jax.runs.stored import PROGRAM_FILE, StoredModel


def load_program(stored: StoredModel, jit: Callable = jax.jit) -> Callable[..., jax.Array]:
    """The jitted `score(params, tokens, types, bounds[, vectors])`."""
    try:
        exported = jax.export.deserialize(bytearray(stored.program or b""))
        score = jit(exported.call)
    except Exception as error:  # flatbuffers raises whatever the bad bytes lead it to.
        raise _refusal(stored, _age(stored)) from error
    convention = exported.calling_convention_version  # JAX would call any, and misread it.
    if convention > jax.export.maximum_supported_calling_convention_version:
        raise _refusal(stored, "new")
    if convention < jax.export.minimum_supported_calling_convention_version:
        raise _refusal(stored, "old")

    def call(*arguments: Any) -> jax.Array:
        try:
            return score(*arguments)  # The program is first parsed here, and again for each shape.
        except Exception as error:
            if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
                raise
            raise _refusal(stored, _age(stored)) from error

    return call


def _age(stored: StoredModel) -> str | None:
    """Whether a program that has failed is too "new" or too "old", as far as anything shows."""
    if named := re.search(rb"StableHLO_v([\d.]+)", stored.program or b""):
        dialect = _version(named[1].decode())
        if dialect > _version(stablehlo.get_current_version()):
            return "new"
        if dialect < _version(stablehlo.get_minimum_version()):
            return "old"
    # An export that names its JAX has checksums too, so it is not damaged.
    written, installed = _version(stored.jax_version or jax.__version__), _version(jax.__version__)
    return "new" if written > installed else "old" if written < installed else None


def _version(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", text)[:3]]


def _refusal(stored: StoredModel, age: str | None) -> HumorJaxError:
    program = f"The {PROGRAM_FILE} of {stored.folder}"
    if age is None:
        return HumorJaxError(f"{program} is damaged, or is not for a {jax.default_backend()}.")
    writer = f": JAX {stored.jax_version} wrote it" if stored.jax_version else ""
    remedy = "Upgrade JAX" if age == "new" else "Install an older JAX"
    return HumorJaxError(
        f"{program} is too {age} for JAX {jax.__version__}{writer}. {remedy}, or export the "
        "model again with this one."
    )
