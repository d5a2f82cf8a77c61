"""Standard output and standard error in the command's process and in a sweep's workers."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from humor_jax.errors import HumorJaxError

_STORAGE_LOGS = ("absl", "asyncio")
_CLOSED_PIPE = 141  # The status that a shell reports for a program that SIGPIPE ended.


def guard_streams(shared: bool = False) -> None:
    """Set the streams up so that no output is lost silently or written to the wrong file.

    `shared` means that other processes write to the same terminal, so no progress bar is drawn.
    """
    # If the shell closed a stream, the next file that we open would be given its descriptor.
    if sys.stdout is None:
        point_at_null(1, os.O_RDONLY)  # Read-only, so that writing results still fails.
    if sys.stderr is None:
        point_at_null(2)
        sys.stderr = _reopened(2)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _reopened(1, sys.stdout.encoding if sys.stdout else None)
    if shared:
        sys.stderr.isatty = lambda: False  # type: ignore[method-assign]
    _report_storage_failures_once()


@contextmanager
def flushing() -> Iterator[None]:
    """Flush both streams after a command, while a failure can still decide its exit status.

    Results that could not be written are an error, and log lines that could not are ignored.
    When the reader of a pipe has left, as `head` does, the command ends without a message.
    """
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer would exit with status 1.
            sys.exit(_CLOSED_PIPE)
        raise
    finally:
        _flush(sys.stderr)
        if isinstance(error := _flush(sys.stdout), BrokenPipeError):
            sys.exit(_CLOSED_PIPE)
        if error:
            raise HumorJaxError(f"Could not write to standard output: {error.strerror}.")


def point_at_null(descriptor: int, mode: int = os.O_WRONLY) -> None:
    """Make a file descriptor refer to the null device, here and in child processes."""
    null = os.open(os.devnull, mode)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _reopened(descriptor: int, encoding: str | None = None) -> TextIO:
    # The stream is buffered even under PYTHONUNBUFFERED, because an unbuffered one drops the rest
    # of a partial write.
    stream = open(descriptor, "w", 1, encoding, "backslashreplace", closefd=False)  # noqa: SIM115
    stream.reconfigure(write_through=True)  # Text and bytes then come out in the order written.
    return stream


def _flush(stream: TextIO) -> OSError | None:
    try:
        stream.flush()
    except OSError as error:
        point_at_null(stream.fileno())  # What is still buffered would fail again at exit.
        return error
    return None


def _report_storage_failures_once() -> None:
    """Hide the tracebacks of Orbax's threads. We explain a failed checkpoint in one line."""

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = hook
    logging.root.addHandler(handler := logging.StreamHandler())
    handler.addFilter(lambda record: not (record.name in _STORAGE_LOGS and record.exc_info))
