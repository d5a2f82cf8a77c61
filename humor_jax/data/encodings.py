"""Decoding a file's bytes, and finding the cells that a mixed encoding has garbled."""

from dataclasses import replace

import chardet

from humor_jax.data.tables import BadCell, Table
from humor_jax.errors import HumorJaxError

_UNICODE = ["ascii", "utf-8", "utf-8-sig"]
_UNICODE += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ASCII_AND_WINDOWS_PUNCTUATION = bytes([*range(0x80), 0x85, *range(0x91, 0x98), 0xA0])
_REASON = "since the file mixes UTF-8 with other bytes; mend those, and save it as UTF-8"


def decode(content: bytes, name: str) -> tuple[str, str]:
    """Detect the encoding of a file, and return the decoded text and the name of the encoding."""
    # chardet often takes a lone Windows quotation mark for a Mac Roman letter. So Mac Roman is a
    # candidate only if the file has other bytes than ASCII and Windows punctuation.
    has_others = content.translate(None, _ASCII_AND_WINDOWS_PUNCTUATION)
    offered = [*_UNICODE, "cp1252", *(["mac_roman"] if has_others else [])]
    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=offered, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"  # chardet gives None if there are control characters.
    try:
        return content.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise HumorJaxError(
            f"{name}, line {line}: the byte {error.object[error.start]:#x} is not {encoding} text. "
            "Mend the line, or save the file as UTF-8."
        ) from None


def why_garbled(text: str, encoding: str) -> str | None:
    """Why a text is garbled, or None if it is not.

    One stray byte makes a UTF-8 file look like a single-byte one, which garbles its other rows.
    Unicode files are never questioned, because published data sets hold garbled text of their own.
    """
    if text.isascii() or encoding in _UNICODE:
        return None
    from ftfy.badness import is_bad

    # is_bad misses a few garbled characters, such as the trademark sign.
    as_utf8 = text.encode(encoding, "ignore").decode(errors="replace")
    is_utf8 = not (as_utf8.isascii() or "\ufffd" in as_utf8)
    return f"{text[:40]!r} is garbled, {_REASON}" if is_utf8 or is_bad(text + " ") else None


def mark_garbled(table: Table, encoding: str) -> Table:
    def checked(cell: object) -> object:
        fault = isinstance(cell, str) and why_garbled(cell, encoding)
        return BadCell(fault, cell) if fault else cell

    if encoding in _UNICODE:
        return table
    return replace(table, frame=table.frame.map(checked).astype(object))
