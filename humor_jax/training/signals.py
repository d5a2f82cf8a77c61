"""Turning SIGTERM and Ctrl-C into a request to save and stop."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """Inside the `with` block, a signal only sets `self.signal`, which the loop checks.

    A second Ctrl-C raises KeyboardInterrupt at once, for a user who does not want to wait.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
