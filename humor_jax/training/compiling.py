"""Compiling a run's programs in threads, while its weights are read and its first steps taken."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# Half the cores are left for reading the weights and for taking steps.
_THREADS = max(1, (os.cpu_count() or 1) // 2)


class Programs:
    def __init__(self) -> None:
        self.cancelled = False
        self._compiled: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(_THREADS, "compile")

    def compile(self, key: Hashable, lower: Callable[[], Any]) -> Future[Any]:
        """The program with this key. Each is compiled once, in the order asked for."""
        with self._lock:
            if key not in self._compiled:
                self._compiled[key] = self._pool.submit(lambda: lower().compile())
            return self._compiled[key]

    def later(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function once the programs asked for so far are under way."""
        self._pool.submit(function, *arguments)

    def cancel(self) -> None:
        """Drop what has not begun, so that the process need not wait for it."""
        self.cancelled = True
        self._pool.shutdown(wait=False, cancel_futures=True)
