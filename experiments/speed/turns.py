"""Measurements that compile side by side, each in a process of its own, and are timed one by one.

On an accelerator, compiling takes far longer than the timed steps, so this saves most of the time.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

_READY = "ready\n"


def await_turn() -> None:
    """Tell the parent that this process has compiled, and block until its turn to be timed."""
    print(_READY, end="", flush=True)
    sys.stdin.read()


def take_turns(
    commands: Sequence[Sequence[str]], seconds: float | None, **options: Any
) -> Iterator[dict[str, Any]]:
    """Yield the JSON that each command prints last, or an `error`.

    A command that has not finished compiling within `seconds` is killed.
    """
    with ExitStack() as stack:
        readers, pipe = stack.enter_context(ThreadPoolExecutor(len(commands))), subprocess.PIPE
        processes = []
        for command in commands:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **options)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        openings = [readers.submit(_lines_until_ready, process) for process in processes]
        late = wait(openings, seconds).not_done
        for process, opening in zip(processes, openings, strict=True):
            if opening in late:
                process.kill()
        for process, opening in zip(processes, openings, strict=True):
            if opening in late:
                yield {"error": "The time ran out."}
                continue
            lines = opening.result() + process.communicate()[0].splitlines()
            status = process.returncode
            yield {"error": f"It ended with status {status}."} if status else json.loads(lines[-1])


def _lines_until_ready(process: Any) -> list[str]:
    """Read a process's output until it says that it is ready, or until it ends."""
    lines = []
    while (line := process.stdout.readline()) not in (_READY, ""):
        lines.append(line)
    return lines
