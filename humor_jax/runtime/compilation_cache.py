"""Turning on JAX's persistent cache of compiled programs, except where it could cause a hang."""

import jax
from jax.experimental.compilation_cache import compilation_cache

from humor_jax.files import cache_folder


def keep_compiled_programs() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if jax.distributed.is_initialized() and jax.default_backend() != "tpu":
        # Only the first process writes entries, so it may find a program that the others have to
        # compile. On GPUs the others then wait for ever for the first process to do its share of
        # the autotuning, and CPUs can hang too.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # The setting is otherwise read only once.
