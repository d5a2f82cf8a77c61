"""Asking glibc for huge pages, in the `humor-jax` command and in the benchmark's processes.

XLA's CPU backend allocates a step's workspace anew each time, and faulting it in as 4 KB pages
takes an eighth of the step. Telling malloc to keep freed blocks saves as much, but fragments the
heap until a fine-tune holds 8 GB. A program that imports the package is left as it is.
"""

import os
import platform
import sys

_TUNABLE = "glibc.malloc.hugetlb"


def huge_page_environment() -> dict[str, str]:
    """Return this process's environment with huge pages turned on, unless the user has chosen."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] != "glibc" or _TUNABLE in tunables:
        return dict(os.environ)
    return {**os.environ, "GLIBC_TUNABLES": f"{tunables}:{_TUNABLE}=1".lstrip(":")}


def restart_with_huge_pages() -> None:
    """Restart this process with huge pages on, since glibc reads the setting only at the start."""
    environment = huge_page_environment()
    # Under a debugger or a profiler, restarting would start that tool again too.
    if environment != dict(os.environ) and not (sys.gettrace() or sys.getprofile()):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
