"""A transformer's config and tokenizer, as transformers reads them or as we stored them."""

import logging
import os
from typing import Any, NamedTuple

from etils import epath

from humor_jax.errors import HumorJaxError
from humor_jax.files import read_json
from humor_jax.pretrained.memo import Memo

MANIFEST = "humor_jax.json"
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
FILES = ("config.json", *VOCABULARIES, "merges.txt", "added_tokens.json", *TOKENIZER_SETTINGS)
# These tell how the weights were once saved or loaded, which is untrue of a copy that we write.
_PROVENANCE = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version")

log = logging.getLogger(__name__)


class Description(NamedTuple):
    config: dict[str, Any]
    tokenizer: str  # The text of a tokenizer.json.


def is_stored(folder: epath.Path) -> bool:
    """Whether this is an export, or a folder in a run."""
    return (folder / MANIFEST).exists() or (folder.parent / MANIFEST).exists()


def read_stored(folder: epath.Path) -> Description:
    """A stored model's files are taken as they are, so its tokens are those it was trained on."""
    try:
        tokenizer = (folder / "tokenizer.json").read_bytes().decode()
    except (OSError, ValueError) as error:
        raise HumorJaxError(f"Could not read {folder / 'tokenizer.json'}: {error}.") from error
    return Description(_portable(read_json(folder / "config.json")), tokenizer)


def read_pretrained(folder: epath.Path, origin: str) -> Description:
    """Importing transformers takes seconds, so it reads any one set of files only once."""
    memo = memo_of(folder)
    if kept := memo.read():
        return Description(*kept)
    description = _ask_transformers(folder, origin)
    memo.write(description)
    return description


def memo_of(folder: epath.Path) -> Memo:
    present = [name for name in FILES if (folder / name).is_file()]
    try:
        contents = [(folder / name).read_bytes() for name in present]
    except OSError as error:
        raise HumorJaxError(f"Could not read {folder}: {error}.") from error
    return Memo("encoders", [" ".join(present).encode(), *contents])


def require_vocabulary(folder: epath.Path, origin: str) -> None:
    # Without one, transformers makes a tokenizer that knows nothing but its special tokens.
    if not any((folder / name).exists() for name in VOCABULARIES):
        raise HumorJaxError(f"{origin} has no tokenizer: none of {', '.join(VOCABULARIES)}.")
    if not any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt", "merges.txt")):
        raise HumorJaxError(f"The tokenizer of {origin} has a vocab.json but no merges.txt.")


def _ask_transformers(folder: epath.Path, origin: str) -> Description:
    require_vocabulary(folder, origin)
    saved = _portable(read_json(folder / "config.json"))
    if saved.get("pad_token_id") is None:
        saved.pop("pad_token_id", None)  # PyTorch cannot run a RoBERTa that has a null here.
    log.info("Reading the config and tokenizer of %s, once.", origin)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That torch is missing.
    from transformers import AutoConfig, AutoTokenizer

    # A bad file can end in any kind of exception, and the tokenizers library raises plain ones.
    try:
        config = AutoConfig.for_model(**saved)
    except Exception as error:
        raise HumorJaxError(f"The config.json of {origin} is unusable: {_line(error)}") from error
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            str(folder), config=config, trust_remote_code=False, local_files_only=True
        )
        definition = tokenizer.backend_tokenizer.to_str()
    except Exception as error:
        raise HumorJaxError(f"The tokenizer of {origin} is unusable: {_line(error)}") from error
    return Description(_portable(config.to_diff_dict()), definition)


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _PROVENANCE}


def _line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
