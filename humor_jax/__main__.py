"""The entry point of the `humor-jax` command, which tunes the process and then runs the CLI."""

import atexit
import gc
import sys
from itertools import pairwise

from humor_jax.runtime.allocator import restart_with_huge_pages

# Switching the allocator to huge pages means restarting Python. These commands run long enough
# for that to pay off.
_HEAVY = {"train", "sweep", "bench", "evaluate", "predict", "suggest", "ensemble", "report"}


def _command(arguments: list[str]) -> str | None:
    """The first argument that is neither an option nor the value of `--import`."""
    pairs = pairwise(["", *arguments])
    return next((word for last, word in pairs if word[:1] != "-" and last != "--import"), None)


def _skip_final_collection() -> None:
    """Skip the garbage collection at exit, unless a library would then report leaks.

    nanobind prints every object of its extensions that is still alive at exit. ONNX has such
    extensions, and so has the Triton that comes with PyTorch's default build.
    """
    if not {"onnx", "torch"} & sys.modules.keys():
        gc.freeze()


def launch() -> None:
    arguments = sys.argv[1:]
    if _command(arguments) in _HEAVY and not {"--help", "--dry-run"} & {*arguments}:
        restart_with_huge_pages()

    # Importing JAX creates a million long-lived objects. Searching them for garbage, as they are
    # created and again at exit, would take a fifth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)

    from humor_jax.cli import main

    main()


if __name__ == "__main__":
    launch()
