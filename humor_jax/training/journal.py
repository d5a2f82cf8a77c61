"""A run's account of itself: metrics.jsonl, TensorBoard events and the progress bar."""

import json
import logging
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np
from etils import epath
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from humor_jax.batching.order import Order
from humor_jax.data.metrics import Metrics
from humor_jax.files import is_remote, write_text

_LINE_SECONDS = 15  # Between plain progress lines, when standard error is not a terminal.

log = logging.getLogger(__name__)


class Journal:
    def __init__(
        self, folder: epath.Path, order: Order, start: int, total: int, every: int
    ) -> None:
        from tensorboardX import SummaryWriter

        self._path, self._order, self._total, self._every = (
            folder / "metrics.jsonl",
            order,
            total,
            every,
        )
        # Steps after the one resumed from will be taken again, so their lines go.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        self._lines = [f"{line}\n" for line in lines if json.loads(line)["step"] <= start]
        write_text(self._path, "".join(self._lines))
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1)
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
        )
        self._row = self._bar.add_task("compiling", total=total, completed=start)
        self._start, self._window, self._shown = start, list[float](), -np.inf

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self._board.close()

    def losses(self, first: int, losses: Sequence[float], seconds: float) -> None:
        """Record the steps after `first`. `seconds` were spent on steps since the start."""
        for step, loss in enumerate(losses, first + 1):
            self._window.append(loss)
            if step % self._every == 0 or step == self._total:
                self._write(step, {"loss": sum(self._window) / len(self._window)})
                self._window = []
        quiet = _LINE_SECONDS if self._bar.disable else 0.1
        if time.monotonic() - self._shown >= quiet:
            self._shown = time.monotonic()
            self._show(first + len(losses), float(np.mean(self._window or losses)), seconds)

    def validation(self, step: int, metrics: Metrics, kept: bool) -> None:
        self._write(step, {f"dev_{name}": value for name, value in metrics.items()})
        shown = [f"{k} {v:.4f}" for k, v in metrics.items() if v is not None and "@" not in k]
        log.info("step %d: dev %s%s", step, ", ".join(shown), " (kept)" if kept else "")
        self._bar.update(self._row, completed=step)

    def _show(self, step: int, loss: float, seconds: float) -> None:
        rows = self._order.rows_before(step) - self._order.rows_before(self._start)
        left = timedelta(seconds=round(seconds / (step - self._start) * (self._total - step)))
        status = f"loss {loss:.4f}, {rows / seconds:.1f} rows/s, {left} left"
        if self._bar.disable:
            log.info("step %d/%d: %s", step, self._total, status)
        else:
            self._bar.update(self._row, completed=step, description=status)

    def _write(self, step: int, values: dict[str, Any]) -> None:
        epoch = round(step / self._order.steps_per_epoch, 4)
        self._lines.append(json.dumps({"step": step, "epoch": epoch, **values}) + "\n")
        if not is_remote(self._path):
            with self._path.open("a") as file:
                file.write(self._lines[-1])
        elif "loss" not in values:  # An object cannot be appended to, so it is replaced, seldom.
            write_text(self._path, "".join(self._lines))
        for name, value in values.items():
            if value is not None:
                self._board.add_scalar(name.replace("@", "_at_"), value, step)
