"""Reading a transformer's description, which is its config and its tokenizer.

A pretrained folder is read by the transformers library, once, and the result is cached. A run or an
export holds its own copy of that result, which is read without transformers.
"""

import json
import logging
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from humor_jax.errors import HumorJaxError
from humor_jax.files import json_bytes, read_json
from humor_jax.pretrained import reading
from humor_jax.pretrained.memo import Memo

MANIFEST = "humor_jax.json"
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
FILES = ("config.json", *VOCABULARIES, "merges.txt", "added_tokens.json", *TOKENIZER_SETTINGS)
# The key of a stored config.json that holds the fields of `SpecialTokens`.
SPECIAL_TOKENS = "humor_jax_special_tokens"
# These keys record how the original weights were saved or loaded. They would be wrong in a copy
# that we write, so they are dropped.
_PROVENANCE = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version")

log = logging.getLogger(__name__)


class Description(NamedTuple):
    config: dict[str, Any]
    tokenizer: str  # The text of a tokenizer.json.
    special_tokens: dict[str, Any] | None = None
    # The settings that we add to the folder's tokenizer_config.json.
    tokenizer_settings: Mapping[str, Any] = {}
    # The config's keys whose values differ from transformers' defaults.
    changed_keys: Sequence[str] = ()

    def files(self, folder: epath.Path) -> dict[str, bytes]:
        """Return the contents of the files that store this description of `folder`.

        Both `read_stored` and transformers can read them.
        """
        paths = [folder / name for name in TOKENIZER_SETTINGS]
        files = {path.name: path.read_bytes() for path in paths if path.exists()}
        if self.tokenizer_settings:
            saved = json.loads(files.get("tokenizer_config.json", b"{}"))
            files["tokenizer_config.json"] = json_bytes(saved | self.tokenizer_settings)
        # Without `dtype`, transformers computes in whatever precision the weights are stored in.
        config = self.config | {"dtype": "float32"}
        config |= {SPECIAL_TOKENS: self.special_tokens} if self.special_tokens else {}
        return files | {
            "config.json": json.dumps(config, indent=2).encode(),
            "tokenizer.json": self.tokenizer.encode(),
        }


def is_stored(folder: epath.Path) -> bool:
    """Whether the folder is an export or part of a run, and so was written by this package."""
    return (folder / MANIFEST).exists() or (folder.parent / MANIFEST).exists()


def read_stored(folder: epath.Path) -> Description:
    """Read a stored model's description unchanged, so that it tokenizes as it did in training."""
    try:
        tokenizer = (folder / "tokenizer.json").read_bytes().decode()
    except (OSError, ValueError) as error:
        raise HumorJaxError(f"Could not read {folder / 'tokenizer.json'}: {error}.") from error
    config = read_json(folder / "config.json")
    return Description(_portable(config), tokenizer, config.get(SPECIAL_TOKENS))


def read_pretrained(folder: epath.Path, causal: bool, origin: str) -> Description:
    """Read a pretrained folder's description with transformers, or take it from the cache.

    Importing transformers takes seconds, so it is done only once for any set of files.
    """
    memo = memo_of(folder)
    if known := memo.read():
        return Description(*known)
    description = _ask_transformers(folder, causal, origin)
    memo.write(description)
    return description


def memo_of(folder: epath.Path) -> Memo:
    """Return the cache entry for a folder's description, keyed by the contents of its files."""
    present = [name for name in FILES if (folder / name).is_file()]
    try:
        contents = [(folder / name).read_bytes() for name in present]
    except OSError as error:
        raise HumorJaxError(f"Could not read {folder}: {error}.") from error
    return Memo("encoders", [" ".join([*Description._fields, *present]).encode(), *contents])


def require_vocabulary(listed: Collection[str], origin: str) -> None:
    # Without a vocabulary, transformers silently makes a tokenizer that has only special tokens.
    if not any(name in listed for name in VOCABULARIES):
        raise HumorJaxError(f"{origin} has no tokenizer: none of {', '.join(VOCABULARIES)}.")
    if not any(name in listed for name in ("tokenizer.json", "vocab.txt", "merges.txt")):
        raise HumorJaxError(f"The tokenizer of {origin} has a vocab.json but no merges.txt.")


def _ask_transformers(folder: epath.Path, causal: bool, origin: str) -> Description:
    require_vocabulary([name for name in FILES if (folder / name).exists()], origin)
    saved = _portable(read_json(folder / "config.json"))
    if saved.get("pad_token_id") is None:
        saved.pop("pad_token_id", None)  # PyTorch cannot run a RoBERTa that has a null here.
    log.info("Reading the config and tokenizer of %s, once.", origin)
    question: dict[str, Any] = {"folder": str(folder), "saved": saved, "causal": causal}
    answer = reading.read(**question) if "transformers" in sys.modules else _read_apart(question)
    if "unusable" in answer:
        raise HumorJaxError(f"The {answer['unusable']} of {origin} is unusable: {answer['fault']}")
    # The round trip through JSON makes this first result equal to later ones from the cache.
    return Description(**answer | {"config": json.loads(json.dumps(_portable(answer["config"])))})


def _read_apart(question: dict[str, Any]) -> dict[str, Any]:
    """Run `reading.read` in a new process, which can hide torch to import transformers faster."""
    command = [sys.executable, "-P", reading.__file__]
    done = subprocess.run(command, input=json.dumps(question).encode(), capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HumorJaxError(f"transformers could not be run (status {done.returncode}). {reason}")
    return json.loads(done.stdout.splitlines()[-1])


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in config.items() if k not in _PROVENANCE and k != SPECIAL_TOKENS}
