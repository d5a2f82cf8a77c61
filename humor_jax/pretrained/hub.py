"""Finding a Hugging Face repository in the local cache, and downloading or updating it."""

import glob
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

from humor_jax.errors import HumorJaxError
from humor_jax.files import write_text

# The owners of well-known models. The hub's client caches `gpt2` and `openai-community/gpt2`
# separately, so short names are expanded to avoid a second download.
_FULL_NAMES = {
    "roberta-base": "FacebookAI",
    "roberta-large": "FacebookAI",
    "bert-base-uncased": "google-bert",
    "bert-base-cased": "google-bert",
    "bert-large-uncased": "google-bert",
    "bert-large-cased": "google-bert",
    "distilbert-base-uncased": "distilbert",
    "distilroberta-base": "distilbert",
    "xlm-roberta-base": "FacebookAI",
    "ModernBERT-large": "answerdotai",
    "distilgpt2": "distilbert",
    "gpt2": "openai-community",
    "gpt2-large": "openai-community",
    **{f"SmolLM2-{size}-Instruct": "HuggingFaceTB" for size in ("135M", "360M", "1.7B")},
    "all-MiniLM-L6-v2": "sentence-transformers",
}
# How many seconds to wait for the hub to name a branch's commit. The short wait applies when there
# is a cached copy to fall back on.
SHORT_WAIT, LONG_WAIT = 2.0, 30.0

# How many seconds to pause before asking a busy hub again. The pause doubles with each attempt.
FIRST_PAUSE = 1.0
_BUSY = (408, 429, 500, 502, 503, 504)

# A function that chooses further files to download, or raises an error. It is given the folder with
# the first files in it, and the names of all the repository's files.
Choice = Callable[[Path, list[str]], Sequence[str]]

log = logging.getLogger(__name__)


class _Copy(NamedTuple):
    """A repository's files in the local cache."""

    repository: str
    folder: Path  # The folder's name is the commit's hash.
    checked: bool  # Whether the commit's cached list of files confirms that none is missing.


def full_name(name: str) -> str:
    return f"{_FULL_NAMES[name]}/{name}" if name in _FULL_NAMES else name


def download(
    name: str, revision: str | None, first: Sequence[str], then: Choice = lambda *_: ()
) -> Path:
    """Return a local folder with the files `first`, and those that `then` chooses.

    The folder's name is the commit's hash. A cached copy is used if `revision` is its commit, if
    the branch or tag has not moved, or if the hub cannot be reached. The hub's client has a
    fallback of its own, but that would wait for ever on a hub that never answers.
    """
    revision = revision or "main"
    copy = _cached(name, revision, first, then)
    if copy and copy.checked and copy.folder.name == revision:
        return copy.folder

    def refresh() -> Path:
        repository = copy.repository if copy else full_name(name)
        commit = _commit(repository, revision, SHORT_WAIT if copy else LONG_WAIT)
        if copy and copy.checked and copy.folder.name == commit:
            return copy.folder
        folder = _snapshot(repository, commit, first, then, offline=False).folder
        if revision != commit:
            # The cached branch is moved only now. The client would move it before downloading, and
            # an interruption would then leave no usable copy.
            with suppress(HumorJaxError):  # A shared cache may be read-only.
                write_text(folder.parents[1] / "refs" / revision, commit)
        return folder

    try:
        return refresh() if copy else _patiently(refresh)
    except HumorJaxError:
        raise
    except Exception as error:  # The client raises errors of its HTTP library as well as its own.
        # Look again, since the failed attempt may have shown that the cached copy lacks a file.
        if not (copy := _cached(name, revision, first, then)):
            raise HumorJaxError(_explain(name, revision, error)) from error
        log.info("Using the cached copy of %s, which the hub could not refresh.", name)
        return copy.folder


def _cached(name: str, revision: str, first: Sequence[str], then: Choice) -> _Copy | None:
    """Find a usable copy under the repository's full or short name, without using the network."""
    full, short = full_name(name), name.rpartition("/")[2]
    for repository in [full, short] if full_name(short) == full else [full]:
        with suppress(Exception):
            return _snapshot(repository, revision, first, then, offline=True)
    return None


def _snapshot(
    repository: str, revision: str, first: Sequence[str], then: Choice, offline: bool
) -> _Copy:
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

    def get(names: Sequence[str]) -> Path:
        patterns = [glob.escape(name) for name in names]
        return Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=patterns, local_files_only=offline
            )
        )

    folder = get(first)
    try:
        tree = get_cached_repo_tree(repository, revision=folder.name)
        listed, checked = [file.path for file in tree], True
    # A program that downloads files one by one leaves no list of them in the cache.
    except errors.CachedRepoTreeNotFoundError:
        listed, checked = os.listdir(folder), False
    if rest := then(folder, listed):
        get(rest)
    if missing := [name for name in rest if not (folder / name).exists()]:
        raise HumorJaxError(f"{repository} lacks {', '.join(missing[:4])}.")
    return _Copy(repository, folder, checked)


def _commit(repository: str, revision: str, seconds: float) -> str:
    """Ask the hub which commit a revision is, and give up after `seconds`."""
    from huggingface_hub import HfApi

    # A thread enforces the limit, because the client's own timeout starts again for each of the
    # host's addresses, and does not cover DNS.
    with ThreadPool(1) as pool:
        options = {"revision": revision, "timeout": seconds}
        return str(pool.apply_async(HfApi().model_info, (repository,), options).get(seconds).sha)


def _patiently(attempt: Callable[[], Path]) -> Path:
    """Retry while the hub is busy. Its client retries file downloads, but no other requests."""
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _status(error) in _BUSY),
        wait=tenacity.wait_exponential(FIRST_PAUSE),
        stop=tenacity.stop_after_attempt(5) | tenacity.stop_after_delay(2 * LONG_WAIT),
        before_sleep=lambda _: log.info("The Hugging Face hub is busy; asking again."),
        reraise=True,
    )(attempt)


def _cause(error: BaseException) -> BaseException:
    """Unwrap the real error, since the client reports any failed request as a cache miss."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error


def _status(error: BaseException) -> int | None:
    from huggingface_hub.errors import HfHubHTTPError

    error = _cause(error)
    return error.response.status_code if isinstance(error, HfHubHTTPError) else None


def _explain(name: str, revision: str, error: BaseException) -> str:
    """Turn a failed download into a message that names its cause and a remedy."""
    from huggingface_hub import errors

    error, status = _cause(error), _status(error)
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{name} is gated. Ask for access on its page on the Hugging Face hub, and then log in "
            "with `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return (
            f"{name} has no revision {revision!r}. Give one of the branches, tags or commits on "
            "its page on the Hugging Face hub."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            f"{name} was not found, as a folder or on the Hugging Face hub. Check the spelling. If "
            "it is private, log in with `hf auth login` or set HF_TOKEN."
        )
    start = f"{name} is not on this machine, or only in part, and could not be downloaded"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{start}: HF_HUB_OFFLINE keeps this process offline. Unset it, or name a folder."
    if status:
        answered = f"{start}: the Hugging Face hub answered with HTTP {status}."
        if status in (401, 403):
            return f"{answered} It refused your token: renew it with `hf auth login` or HF_TOKEN."
        return f"{answered} Try again later." if status in _BUSY else answered
    if isinstance(error, OSError) and error.errno:
        return f"{start} into the Hugging Face cache: {error}. Make room there, or set HF_HOME."
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return (
        f"{start}: the Hugging Face hub is out of reach ({reason}). If this machine is offline, "
        "run `humor-jax fetch` where there is a network and copy its cache, or name a folder."
    )
