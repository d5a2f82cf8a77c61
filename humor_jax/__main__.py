"""Where the `humor-jax` process starts."""

import atexit
import gc
import sys
from itertools import pairwise

from humor_jax.runtime.allocator import restart_with_huge_pages

# The commands that run a model for long enough to repay starting Python twice.
_HEAVY = {"train", "sweep", "bench", "evaluate", "predict", "suggest", "ensemble", "report"}


def _command(arguments: list[str]) -> str | None:
    """The first argument that is neither an option nor the value of `--import`."""
    pairs = pairwise(["", *arguments])
    return next((word for last, word in pairs if word[:1] != "-" and last != "--import"), None)


def launch() -> None:
    arguments = sys.argv[1:]
    if _command(arguments) in _HEAVY and not {"--help", "--dry-run"} & {*arguments}:
        restart_with_huge_pages()

    # Importing JAX makes a million objects that last. Searching them for garbage, as they come
    # and again at exit, would take a fifth of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from humor_jax.cli import main

    main()


if __name__ == "__main__":
    launch()
