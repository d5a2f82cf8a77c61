"""JAX's persistent cache of compiled programs: where it is, and when it must not be used."""

import logging
from typing import Any

import jax
from etils import epath
from jax._src import compilation_cache

from humor_jax.files import cache_folder

log = logging.getLogger(__name__)

_read = compilation_cache.get_executable_and_time


def keep_compiled_programs() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # JAX never replaces an entry, its warning does not say which is damaged, and it has no hook.
    compilation_cache.get_executable_and_time = _read_or_drop
    if jax.distributed.is_initialized() and jax.default_backend() != "tpu":
        # Only the first process writes entries. If it finds a program that another has to compile,
        # GPUs wait for ever for its share of the autotuning, and a sum between CPUs can hang.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # The setting is otherwise read only once.


def _read_or_drop(cache_key: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        return _read(cache_key, *arguments, **keywords)
    except Exception:  # The decompressor's error or XLA's, according to where the damage is.
        entry = epath.Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache")
        if not entry.exists():
            raise
        entry.unlink(missing_ok=True)
        log.info("A damaged entry of the compilation cache will be compiled again.")
        return None, None
