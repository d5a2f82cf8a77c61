"""Where the `humor-jax` process starts."""

import atexit
import gc
import sys

from humor_jax.runtime.allocator import restart_with_huge_pages

# The commands that run a model for long enough to repay starting Python twice.
_HEAVY = {"train", "sweep", "bench", "evaluate", "predict", "suggest", "ensemble", "report"}


def launch() -> None:
    arguments = sys.argv[1:]
    if _HEAVY & {*arguments[:1]} and not {"--help", "--dry-run"} & {*arguments}:
        restart_with_huge_pages()

    # Importing JAX makes a million objects that last. Searching them for garbage, as they come
    # and again at exit, would take a fifth of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from humor_jax.cli import main

    main()


if __name__ == "__main__":
    launch()
