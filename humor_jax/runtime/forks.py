"""Refusing to use JAX in a forked child, where it would wait for ever.

A fork copies the memory of a process but not its threads. JAX and Orbax hand their work to threads
that they started earlier, so in the child nothing ever picks that work up.
"""

import os
from functools import cache

from humor_jax.errors import HumorJaxError


def refuse_forked_child() -> None:
    """Raise if this process was forked from one that had called this. Call it before using JAX."""
    if _first_caller() != os.getpid():
        raise HumorJaxError(
            "This process was forked from one that had already loaded or trained a model, and JAX "
            "would hang in it. Load the model in each worker and not in their parent: run gunicorn "
            'without --preload, or use multiprocessing.get_context("spawn").'
        )


@cache
def _first_caller() -> int:
    """The id of the first process to ask. A forked child inherits the cached answer."""
    return os.getpid()
