"""Writing checkpoints in the background, without ever making training wait."""

import threading
from collections import deque
from importlib import import_module
from types import TracebackType
from typing import Self

from humor_jax.runs.checkpoints import KEPT, Checkpoint, Checkpoints


class CheckpointWriter:
    """A context manager whose thread writes the checkpoints that it is handed.

    At most one checkpoint of each kind waits to be written, and a newer one replaces it. Orbax's
    own background saving would stall training, because it first waits for the previous save.

    A "latest" checkpoint names the step of a "best" one. That best checkpoint is written first, and
    stays on disk for as long as the latest one does.

    The arrays handed over must be copies, since a later training step donates the originals.
    """

    def __init__(self, checkpoints: Checkpoints, resumed: Checkpoint | None) -> None:
        self._checkpoints = checkpoints
        self._start = resumed.step if resumed else None
        self._best_at_start = resumed.record["best_step"] if resumed else None
        # For each latest checkpoint that is kept, the best steps that it may need.
        self._needed: deque[set[int]] = deque(maxlen=KEPT["latest"])
        self._best: Checkpoint | None = None
        self._best_for_latest: Checkpoint | None = None
        self._latest: Checkpoint | None = None
        self._closing = False
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="checkpoints")

    def __enter__(self) -> Self:
        # Any step after the one that we resume from is damaged, or is about to be trained again.
        self._checkpoints.set_aside_after("latest", self._start)
        self._checkpoints.set_aside_after("best", self._best_at_start)
        self._needed.append(set(self._checkpoints.steps("best")))
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        self.check()

    def save_best(self, checkpoint: Checkpoint) -> None:
        with self._changed:
            self._best = checkpoint
            self._changed.notify()

    def save_latest(self, checkpoint: Checkpoint) -> None:
        with self._changed:
            self._latest = checkpoint
            if self._best is not None:
                self._best_for_latest, self._best = self._best, None
            self._changed.notify()

    def check(self) -> None:
        """Raise the writing thread's error, if it has had one."""
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        try:
            import_module("humor_jax.runs.orbax_steps")  # Orbax loads while the step compiles.
            while self._write_next():
                pass
        except BaseException as error:
            self._error = error

    def _write_next(self) -> bool:
        """Wait for a checkpoint and write it. Return False if the writer closed with none left."""
        with self._changed:
            self._changed.wait_for(lambda: self._latest or self._best or self._closing)
            latest, self._latest = self._latest, None
            if latest:
                best, self._best_for_latest = self._best_for_latest, None
            else:
                best, self._best = self._best, None
        if best:
            self._checkpoints.write("best", best, set().union(*self._needed))
        if latest:
            self._checkpoints.write("latest", latest)
            self._needed.append({latest.record["best_step"]} - {None})
        return bool(best or latest)
