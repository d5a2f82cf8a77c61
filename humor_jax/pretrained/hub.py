"""A Hugging Face repository on this machine, downloaded or brought up to date if need be."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from multiprocessing.pool import ThreadPool
from pathlib import Path

from humor_jax.errors import HumorJaxError
from humor_jax.files import write_text

# The hub caches a short name and its full one separately.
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
# Seconds to wait for the hub to say where a branch is: with a copy to fall back on, and without.
SHORT_WAIT, LONG_WAIT = 2.0, 30.0

# Given the folder so far and the repository's file list: further files to download, or a refusal.
Choice = Callable[[Path, list[str]], list[str]]

log = logging.getLogger(__name__)


def full_name(name: str) -> str:
    return f"{_FULL_NAMES[name]}/{name}" if name in _FULL_NAMES else name


def snapshot(
    name: str,
    revision: str | None,
    patterns: Sequence[str],
    complete: Callable[[Path], bool],
    then: Choice | None = None,
) -> Path:
    """The folder, named after its commit, with the files that match `patterns` or `then` chooses.

    A cached copy that is `complete` is used for a commit, and for a branch or a tag that has not
    moved or that the hub cannot be asked about.
    """
    repository, revision = full_name(name), revision or "main"
    cached = _cached(repository, revision, complete)
    if cached and re.fullmatch("[0-9a-f]{40}", revision):
        return cached
    try:
        commit, files = _look_up(repository, revision, SHORT_WAIT if cached else LONG_WAIT)
        wanted = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
        if cached and cached.name == commit and all((cached / file).exists() for file in wanted):
            return cached
        folder = _download(repository, commit, patterns)
        if then:
            _download(repository, commit, then(folder, files))
    except HumorJaxError:
        raise
    except Exception as error:  # The client raises errors of its HTTP library as well as its own.
        if not cached:
            raise HumorJaxError(_explain(name, revision, error)) from error
        log.info("Using the cached copy of %s, which the hub could not refresh.", name)
        return cached
    if revision != commit:
        # The client would move the branch first, and an interruption would lose the old copy.
        with suppress(HumorJaxError):  # A shared cache may be read-only.
            write_text(folder.parents[1] / "refs" / revision, commit)
    return folder


def _cached(repository: str, revision: str, complete: Callable[[Path], bool]) -> Path | None:
    with suppress(Exception):
        if complete(folder := _download(repository, revision, [], offline=True)):
            return folder
    return None


def _look_up(repository: str, revision: str, seconds: float) -> tuple[str, list[str]]:
    """The revision's commit, and its files."""
    from huggingface_hub import HfApi

    # The client's timeout starts again at each of the host's addresses, and leaves out DNS.
    with ThreadPool(1) as pool:
        options = {"revision": revision, "timeout": seconds}
        info = pool.apply_async(HfApi().model_info, (repository,), options).get(seconds)
    return str(info.sha), [file.rfilename for file in info.siblings or []]


def _download(
    repository: str, revision: str, patterns: Sequence[str], offline: bool = False
) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            repository, revision=revision, allow_patterns=list(patterns), local_files_only=offline
        )
    )


def _explain(name: str, revision: str, error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__  # The client reports any failed request as a miss in its cache.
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
    start = f"{name} is not on this machine, and could not be downloaded"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{start}: HF_HUB_OFFLINE keeps this process offline. Unset it, or name a folder."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        return f"{start}: the Hugging Face hub answered with HTTP {status}. Try again later."
    if isinstance(error, OSError) and error.errno:
        return f"{start} into the Hugging Face cache: {error}. Make room there, or set HF_HOME."
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return (
        f"{start}: the Hugging Face hub is out of reach ({reason}). If this machine is offline, "
        "run `humor-jax fetch` where there is a network and copy its cache, or name a folder."
    )
