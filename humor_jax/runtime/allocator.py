"""Asking glibc for huge pages, in processes that are ours: the command's and the benchmark's.

XLA's CPU backend allocates a step's workspace anew each time, and faulting it in as 4 KB pages
takes an eighth of the step. Having malloc keep freed blocks is as fast, but fragments the heap
until a fine-tune holds 8 GB.
"""

import os
import platform
import sys

_TUNABLE = "glibc.malloc.hugetlb"


def huge_page_environment() -> dict[str, str]:
    """This process's environment, with huge pages on unless it already says either way."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] != "glibc" or _TUNABLE in tunables:
        return dict(os.environ)
    return {**os.environ, "GLIBC_TUNABLES": f"{tunables}:{_TUNABLE}=1".lstrip(":")}


def restart_with_huge_pages() -> None:
    """glibc reads the setting only as a process starts, so replace this one with itself."""
    environment = huge_page_environment()
    # A debugger or profiler that runs us inside itself would be restarted too.
    if environment != dict(os.environ) and not (sys.gettrace() or sys.getprofile()):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
