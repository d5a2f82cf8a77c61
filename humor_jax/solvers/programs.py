"""How the solvers' programs are compiled, and on which device they run."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from humor_jax.errors import HumorJaxError
from humor_jax.runtime.devices import Devices


def program(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Like `jax.jit`, but without XLA's autotuning, which is not worth its time for a few calls."""
    return lambda *arguments: _compiled(function, **options)(*arguments)


def factorising_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `program` with a Cholesky factorisation in it. On a TPU it runs on the host's CPU.

    CPUs and GPUs call a library for the factorisation. A TPU would use XLA's generic version, which
    is unrolled in blocks of 128 rows. For the recipe `fast`, that would mean compiling about 140
    blocks of different shapes.
    """
    compiled = program(function)

    def run(*arguments: Any) -> Any:
        if jax.default_backend() != "tpu":
            return compiled(*arguments)
        results = compiled(*jax.device_put(arguments, _host()))
        # Results that stayed committed to the CPU would pull every later program there too.
        return jax.device_put(jax.device_get(results))

    return run


@cache
def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Jit `function` on its first call. Listing the devices at import would start JAX's backend."""
    return Devices(tuple(jax.local_devices())).jit(function, **options)


def _host() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise HumorJaxError(
            "The kernel head needs the host's CPU beside the TPU. Set JAX_PLATFORMS=tpu,cpu."
        ) from error
