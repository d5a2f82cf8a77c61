"""Fetching the task's official zip."""

from collections.abc import Sequence
from pathlib import Path

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, cache_folder

URLS: Sequence[str] = (
    "https://cs.rochester.edu/u/nhossain/semeval-2020-task-7-dataset.zip",
    "https://zenodo.org/records/3969509/files/semeval-2020-task-7-dataset.zip?download=1",
)
SHA256 = "12a6cbf28c8b698ad80be42a65ac867b57e4c71662eedab607805e167ba791ab"
_TIMEOUT = (3, 15)  # Seconds to connect, and between bytes.


def dataset_folder(sha256: str | None = None) -> Path:
    return cache_folder("datasets", (sha256 or SHA256)[:16])


def official_zip(
    folder: PathLike, urls: Sequence[str] | None = None, sha256: str | None = None
) -> Path:
    """The path of the zip in `folder`. If it is not there, each address is tried in turn."""
    import pooch

    sha256, failures = sha256 or SHA256, []
    downloads, downloader = Path(folder, "downloads"), pooch.HTTPDownloader(timeout=_TIMEOUT)
    for url in urls or URLS:
        try:
            return Path(pooch.retrieve(url, sha256, f"{sha256}.zip", downloads, None, downloader))
        except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong hash.
            failures.append(f"{url}: {error}")
    raise HumorJaxError(
        "Could not download the Humicroedit data:\n  "
        + "\n  ".join(failures)
        + "\nPass a local copy, the zip or its folder, with --data or HUMOR_JAX_DATA."
    )
