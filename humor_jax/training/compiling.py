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
        self._started: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(_THREADS, "compile")

    def compile(self, key: Hashable, lower: Callable[[], Any]) -> Future[Any]:
        return self.once(key, lambda: lower().compile())

    def once(self, key: Hashable, work: Callable[[], Any]) -> Future[Any]:
        """Do the work in a thread, in the order asked for, unless this key was asked for before."""
        with self._lock:
            if key not in self._started:
                self._started[key] = self._pool.submit(work)
            return self._started[key]

    def wait_for(self, *keys: Hashable) -> None:
        """Until their work has ended. If it failed, calling the program will say why."""
        for key in keys:
            self._started[key].exception()

    def cancel(self) -> None:
        """Drop what has not begun, so that the process need not wait for it."""
        self.cancelled = True
        self._pool.shutdown(wait=False, cancel_futures=True)
