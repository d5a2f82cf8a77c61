"""Checksums that show damage to a stored model. They are no defence against forgery."""

import zlib
from collections.abc import Mapping

from etils import epath

from humor_jax.errors import HumorJaxError

_CHUNK = 1 << 20


def of_bytes(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def of_file(path: epath.Path) -> str:
    """Return a file's CRC-32. Every load checks every byte, so the fastest checksum is used."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            crc = zlib.crc32(chunk, crc)
    return f"{crc:08x}"


def verify(folder: epath.Path, recorded: Mapping[str, str]) -> None:
    """Check that each file named in `recorded` exists and has the checksum recorded for it."""
    for name, checksum in recorded.items():
        if not (folder / name).exists():
            raise HumorJaxError(f"{folder} lacks {name}.")
        if of_file(folder / name) != checksum:
            raise damaged(folder / name)


def damaged(path: epath.Path) -> HumorJaxError:
    return HumorJaxError(
        f"{path} is damaged, or was edited: it does not have the checksum that was recorded."
    )
