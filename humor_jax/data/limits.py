"""Limits on the size of a table. A small compressed file could otherwise exhaust the memory."""

import gzip
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike

MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000
SHEET_ROWS = 2**20  # Excel's own limit.
_RATIO, _SMALL = 100, 4 * 2**20  # The task's files compress to about a quarter of their size.


def check_shape(name: str, rows: int, columns: int) -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise HumorJaxError(f"{name} is over the limit of {limit:,} {what}. Split it.")


def check_size(name: str, size: int, packed: int, small: int = _SMALL) -> None:
    """Refuse a file that is too large, or whose `packed` bytes unpack to too large a `size`.

    The compression ratio is not checked for a `size` up to `small`.
    """
    if size > MAX_BYTES:
        raise HumorJaxError(f"{name} is over the limit of {MAX_BYTES >> 20} MB. Split it.")
    if size > max(small, _RATIO * packed):
        raise HumorJaxError(
            f"{name} unpacks to over {_RATIO} times its size, the limit. Save it as plain CSV."
        )


@contextmanager
def refusing(message: str) -> Iterator[None]:
    """Turn any exception into a HumorJaxError. Libraries raise many types for a damaged file."""
    try:
        yield
    except HumorJaxError:
        raise
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
        raise HumorJaxError(f"{message}: {cause.rstrip('.') or type(error).__name__}.") from None


def gunzip(content: bytes, name: str) -> bytes:
    with refusing(f"{name} is a damaged gzip file"), gzip.open(io.BytesIO(content)) as file:
        unpacked = file.read(min(MAX_BYTES, max(_SMALL, _RATIO * len(content))) + 1)
    check_size(name, len(unpacked), len(content))
    return unpacked


def zip_members(path: PathLike) -> list[str]:
    with refusing(f"{path} is not a whole zip file"), zipfile.ZipFile(path) as archive:
        return archive.namelist()


def unzip(path: PathLike, member: str) -> bytes:
    with refusing(f"Could not read {member} in {path}"), zipfile.ZipFile(path) as archive:
        info = archive.getinfo(member)
        check_size(f"{path}:{member}", info.file_size, info.compress_size)
        return archive.open(info).read(info.file_size + 1)
