"""Finding a Hugging Face repository on this machine, and downloading it if it is not here."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from humor_jax.errors import HumorJaxError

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
    "all-MiniLM-L6-v2": "sentence-transformers",
}


def full_name(name: str) -> str:
    return f"{_FULL_NAMES[name]}/{name}" if name in _FULL_NAMES else name


def snapshot(
    name: str, revision: str | None, patterns: Sequence[str], complete: Callable[[Path], bool]
) -> Path:
    """The repository's folder. The network is used only if the cached copy is not `complete`."""
    from huggingface_hub import snapshot_download

    def find(offline: bool) -> Path:
        return Path(
            snapshot_download(
                full_name(name),
                revision=revision,
                allow_patterns=list(patterns),
                local_files_only=offline,
            )
        )

    # The hub's client raises errors of its HTTP library as well as its own.
    with suppress(Exception):
        if complete(folder := find(offline=True)):
            return folder
    try:
        return find(offline=False)
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise HumorJaxError(
            f"{name} is not on this machine, and could not be downloaded from the Hugging Face "
            f"hub: {reason}"
        ) from error
