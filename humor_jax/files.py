"""Local paths and bucket addresses, the cache folder, and atomic writes."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from etils import epath

from humor_jax.errors import HumorJaxError

PathLike = str | os.PathLike[str]

MAX_JSON_BYTES = 16 << 20
_CLOCK_TICK = 2.0  # The coarsest file systems record times to this many seconds.
# An address such as gs://bucket/name. `pathlib` shortens its two slashes to one, so one is enough.
# The scheme needs two characters, so that a Windows drive such as C:/ is not taken for one.
_ADDRESS = re.compile(r"([A-Za-z][\w+.:-]+):/+(.*)", re.DOTALL)


def cache_folder(*parts: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "humor-jax"
    return Path(os.environ.get("HUMOR_JAX_CACHE") or base).expanduser().absolute().joinpath(*parts)


def is_settled(file: os.stat_result) -> bool:
    """Whether a file's last change is old enough that another write must change its timestamps."""
    # On Windows, st_ctime is the time of creation, and only st_mtime follows a write.
    return time.time() - max(file.st_ctime, file.st_mtime) > _CLOCK_TICK


def is_remote(path: PathLike) -> bool:
    return bool(_ADDRESS.match(os.fspath(path)))


def local_path(path: PathLike) -> Path:
    """Make a local path absolute. A bucket address or "-" is refused."""
    if address := _ADDRESS.match(os.fspath(path)):
        scheme, rest = address.groups()
        raise HumorJaxError(
            f"{scheme}://{rest} is not a local path. Only runs, sweeps, exports and ensembles can "
            "be in a bucket, and only at gs://. Name a local path."
        )
    if os.fspath(path) == "-":
        raise HumorJaxError("Standard input or output (-) cannot be used here. Name a path.")
    return Path(os.path.expanduser(path)).absolute()


def locate(path: PathLike) -> epath.Path:
    """Return a gs:// address, or a local path made absolute.

    Other kinds of bucket are refused, because Orbax cannot write to them.
    """
    address = _ADDRESS.match(os.fspath(path))
    if not address:
        # epath would take a local /gs/x for gs://x. It leaves //gs/x alone.
        return epath.Path(re.sub(r"^/(?=(gs|s3|az|hf)(/|$))", "//", str(local_path(path))))
    scheme, rest = address.groups()
    if scheme != "gs":
        raise HumorJaxError(
            f"{scheme}://{rest}: {scheme}:// is not supported. Name a local path or a gs:// bucket."
        )
    if not rest or re.search(r"[\\?#*\[\]]", rest):  # These would be read as a query or a glob.
        raise HumorJaxError(f"gs://{rest} must name a bucket, and hold none of \\ ? # * [ ].")
    if not find_spec("gcsfs"):
        raise HumorJaxError(f"gs://{rest} needs gcsfs: pip install gcsfs")
    return epath.Path(f"gs://{rest}")


def is_partial(name: str) -> bool:
    """Whether this names a scratch folder that `staged` left behind when its process was killed."""
    return name.startswith(".") and name.endswith(".partial")


@contextmanager
def staged(target: PathLike) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, and move it to `target` if the block succeeds.

    A reader therefore never sees a half-written `target`. It must be a local path.
    """
    target = local_path(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", target.parent, ignore_cleanup_errors=True) as home:
            scratch = Path(home, target.name)
            yield scratch
            if scratch.is_dir() and target.is_dir():
                target.rmdir()  # Windows cannot rename onto a folder, even an empty one.
            scratch.replace(target)
    except OSError as error:
        raise HumorJaxError(f"Could not write {target}: {error.strerror or error}.") from error


def write_bytes(target: PathLike, content: bytes) -> None:
    if is_remote(target):
        locate(target).write_bytes(content)  # A write to a bucket is atomic already.
        return
    with staged(target) as scratch:
        scratch.write_bytes(content)


def write_text(target: PathLike, text: str) -> None:
    write_bytes(target, text.encode())


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def write_json(target: PathLike, value: Any) -> None:
    write_bytes(target, json_bytes(value))


def read_bounded(path: PathLike, limit: int) -> bytes:
    try:
        with locate(path).open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise HumorJaxError(f"Could not read {path}: {error.strerror or error}.") from error
    if len(content) > limit:
        raise HumorJaxError(f"{path} is over the limit of {limit >> 20} MB.")
    return content


def read_json(path: PathLike, limit: int = MAX_JSON_BYTES) -> Any:
    try:
        return json.loads(read_bounded(path, limit))
    except RecursionError:
        raise HumorJaxError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise HumorJaxError(f"Could not read {path}: {error}.") from error


def require_vacant(target: PathLike, remedy: str = "Choose another name or remove it.") -> None:
    """Refuse a target that exists, unless it is an empty folder."""
    path = locate(target)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise HumorJaxError(f"{target} already exists. {remedy}")
