"""Reporting a run's progress to metrics.jsonl, callbacks, TensorBoard and the progress bar."""

import json
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from statistics import median
from typing import Any, Self

from etils import epath
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from humor_jax.batching.order import Order
from humor_jax.data.metrics import Metrics
from humor_jax.files import is_remote, write_text
from humor_jax.runs.records import read_history
from humor_jax.runtime import host

Callback = Callable[[dict[str, Any]], object]

_LINE_SECONDS = 15  # Without a terminal, a progress line is printed this often.
_TIMED_CALLS = 50  # The time left is estimated from this many recent calls.

log = logging.getLogger(__name__)


def labelled(callback: Callback, **labels: str) -> Callback:
    """Wrap a callback so that each line also names its ensemble member or its stage."""
    return lambda line: callback(labels | line)


def dev_line(metrics: Metrics) -> dict[str, Any]:
    return {f"dev_{name}": value for name, value in metrics.items()}


def _open_board(folder: epath.Path, first_step: int) -> Any:
    # tensorboardX imports PyTorch if it is installed, which takes seconds. It needs PyTorch only
    # for a type annotation, so PyTorch is hidden during the import.
    if hidden := "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        from tensorboardX import SummaryWriter
    finally:
        if hidden:
            del sys.modules["torch"]
    return SummaryWriter(str(folder), purge_step=first_step)


class Logger:
    """Reports a run's losses and validations. `start` is the step that the run resumes from."""

    def __init__(
        self,
        folder: epath.Path,
        order: Order,
        start: int,
        total: int,
        callbacks: Sequence[Callback],
    ) -> None:
        self._folder, self._order, self._callbacks = folder, order, callbacks
        self._path, self._start, self._total = folder / "metrics.jsonl", start, total
        # The steps after the checkpoint will be taken again, so their lines are removed.
        earlier = read_history(self._path) if start else []
        self._lines = [json.dumps(line) + "\n" for line in earlier if line["step"] <= start]
        write_text(self._path, "".join(self._lines))
        self._board: Any = None
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            disable=not host.is_terminal(),
        )
        self._row = self._bar.add_task("compiling", total=total, completed=start)
        self._seconds: deque[float] = deque(maxlen=_TIMED_CALLS)
        self._shown = float("-inf")

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._board:
            self._board.close()

    def open_board(self) -> None:
        """Open TensorBoard's writer, unless it is open already.

        Its import is slow, so the monitor calls this while the devices take the first step.
        """
        self._board = self._board or _open_board(self._folder / "tensorboard", self._start + 1)

    def loss(self, step: int, loss: float) -> None:
        self._write(step, {"loss": loss})

    def validation(self, step: int, metrics: Metrics, is_kept: bool) -> None:
        self._write(step, dev_line(metrics))
        shown = [f"{k} {v:.4f}" for k, v in metrics.items() if v is not None and "@" not in k]
        log.info("step %d: dev %s%s", step, ", ".join(shown), " (kept)" if is_kept else "")
        self._bar.update(self._row, completed=step)

    def show(self, step: int, loss: float, step_seconds: float) -> None:
        """Update the progress bar, or log a line now and then if there is no terminal."""
        self._seconds.append(step_seconds)
        if time.monotonic() - self._shown < (_LINE_SECONDS if self._bar.disable else 0.1):
            return
        self._shown, status = time.monotonic(), f"loss {loss:.4f}"
        if len(self._seconds) >= 3:  # The median ignores a call that waited for the compiler.
            each = median(self._seconds)
            left = timedelta(seconds=round(each * (self._total - step)))
            status += f", {self._order.batch_size / each:.1f} rows/s, {left} left"
        if self._bar.disable:
            log.info("step %d/%d: %s", step, self._total, status)
        else:
            self._bar.update(self._row, completed=step, description=status)

    def _write(self, step: int, values: dict[str, Any]) -> None:
        line = {"step": step, "epoch": round(step / self._order.steps_per_epoch, 4), **values}
        self._lines.append(json.dumps(line) + "\n")
        if not is_remote(self._path):
            with self._path.open("ab") as file:
                file.write(self._lines[-1].encode())
        elif "loss" not in values:  # A bucket cannot append, so it is rewritten at validations.
            write_text(self._path, "".join(self._lines))
        self.open_board()
        for name, value in values.items():
            if value is not None:
                self._board.add_scalar(name.replace("@", "_at_"), value, step)
        for callback in self._callbacks:
            callback(dict(line))
