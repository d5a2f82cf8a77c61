"""The standard streams of our own processes: lost results are an error, lost progress is not."""

import io
import logging
import os
import sys
from typing import Any, TextIO

from humor_jax.errors import HumorJaxError

_STORAGE_LOGS = ("absl", "asyncio")
_CLOSED_PIPE = 141  # What a shell reports for a program that SIGPIPE ended.


class _Results(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            point_at_null(self.fileno())  # What is still buffered would fail again at exit.
            if isinstance(error, BrokenPipeError):
                sys.exit(_CLOSED_PIPE)
            raise HumorJaxError(f"Could not write to standard output: {error.strerror}.") from None


class _Progress(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


class _SharedProgress(_Progress):
    def isatty(self) -> bool:
        return False  # The progress bars of several processes would draw over each other.


def guard_streams(shared: bool = False) -> None:
    """Replace the streams that Python opened. `shared` means that other processes write too."""
    # A descriptor left closed would go to the next file opened, and our output with it.
    if sys.stdout is None:
        point_at_null(1, os.O_RDONLY)  # Writing still fails.
    if sys.stderr is None:
        point_at_null(2)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _text(_Results(1, "w", closefd=False), sys.stdout)
    if sys.stderr is sys.__stderr__:
        progress = _SharedProgress if shared else _Progress
        sys.stderr = _text(progress(2, "w", closefd=False), sys.stderr)
    _report_storage_failures_once()


def point_at_null(descriptor: int, mode: int = os.O_WRONLY) -> None:
    null = os.open(os.devnull, mode)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _text(raw: io.FileIO, like: TextIO | None) -> TextIO:
    # Buffered even under PYTHONUNBUFFERED, where Python drops the rest of a short write.
    return io.TextIOWrapper(
        io.BufferedWriter(raw),
        encoding=like.encoding if like else "utf-8",
        errors=like.errors if like and like.errors != "strict" else "backslashreplace",
        line_buffering=True,
        write_through=True,
    )


def _report_storage_failures_once() -> None:
    """We explain a failed checkpoint in one line. Orbax's threads would add a traceback each."""

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = hook
    logging.root.addHandler(handler := logging.StreamHandler())
    handler.addFilter(lambda record: not (record.name in _STORAGE_LOGS and record.exc_info))
