"""Tuning glibc's allocator, in processes that are ours: the command's and the benchmark's."""

import ctypes
import os
import platform
from importlib.util import find_spec

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From malloc.h.


def keep_freed_memory() -> None:
    """Reuse large blocks and do not hand them back. Call it before any thread starts.

    XLA's CPU backend allocates a step's workspace anew each time, and faulting its pages in
    again takes an eighth of the step. Only the main arena can hold blocks that large.
    """
    accelerated = find_spec("jax_plugins") or find_spec("libtpu")
    if platform.libc_ver()[0] != "glibc" or (accelerated and os.getenv("JAX_PLATFORMS") != "cpu"):
        return
    libc = ctypes.CDLL(None)
    for option, value in (_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1):
        libc.mallopt(option, value)
