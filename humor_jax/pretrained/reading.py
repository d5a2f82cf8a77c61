"""Reading a folder's config and tokenizer with the transformers library.

`description.py` also runs this file as a script, so it must not import from `humor_jax`.
"""

import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import Any

# Sample texts, to see where the tokenizer adds special tokens.
_FIRST, _SECOND = "a 1", "the end 2"
# A vocabulary counts as cased if more than this share of its words have capitals. An uncased one
# may have a few, which someone has put into its unused slots.
_CASED_SHARE = 0.001


def read(folder: str, saved: dict[str, Any], causal: bool) -> dict[str, Any]:
    """Return the fields of a `Description`, given the folder and its `saved` config.json.

    On failure, the result has two keys instead: `unusable` names the part that could not be read,
    and `fault` says why.
    """
    from transformers import AutoConfig

    # A bad file can end in any kind of exception, and the tokenizers library raises plain ones.
    part = "config.json"
    try:
        config = AutoConfig.for_model(**saved)
        part = "tokenizer"
        tokenizer, settings = _open_tokenizer(Path(folder), config)
        special = _special_tokens(tokenizer, causal, getattr(config, "type_vocab_size", 0) > 1)
        backend = _literal_backend(tokenizer, special)
        _check_ids(backend, special, config)
    except Exception as error:
        return {"unusable": part, "fault": " ".join(str(error).split())[:300]}
    return {
        "config": config.to_diff_dict(),
        "tokenizer": backend.to_str(),
        "special_tokens": special,
        "tokenizer_settings": settings,
        "changed_keys": _changed_keys(config),
    }


def _changed_keys(config: Any) -> list[str]:
    """List the keys of the family's own config class whose values differ from its defaults."""
    from transformers import PreTrainedConfig

    common = {field.name for field in dataclasses.fields(PreTrainedConfig)}
    own = [field for field in dataclasses.fields(config) if field.name not in common]
    values = config.to_dict()
    return [field.name for field in own if values.get(field.name) != field.default]


def _open_tokenizer(folder: Path, config: Any) -> tuple[Any, dict[str, Any]]:
    """Return the tokenizer, and any settings that had to be added to the folder's own."""
    from transformers import AutoTokenizer

    options = {"config": config, "trust_remote_code": False, "local_files_only": True}
    tokenizer = AutoTokenizer.from_pretrained(str(folder), **options)
    if "fast_tokenizer_files" in tokenizer.init_kwargs:
        raise ValueError("its fast_tokenizer_files name other files than tokenizer.json")
    if not _loses_case_by_default(tokenizer.backend_tokenizer, folder):
        return tokenizer, {}
    settings = {"do_lower_case": False}
    return AutoTokenizer.from_pretrained(str(folder), **options, **settings), settings


def _loses_case_by_default(backend: Any, folder: Path) -> bool:
    """Whether transformers lower-cases text for a cased vocabulary, though no file asks it to."""
    from tokenizers import Tokenizer

    def lowers(backend: Any) -> bool:
        return backend.normalizer is not None and "A" not in backend.normalizer.normalize_str("A")

    settings, definition = folder / "tokenizer_config.json", folder / "tokenizer.json"
    if not lowers(backend):
        return False
    if settings.exists() and "do_lower_case" in json.loads(settings.read_bytes()):
        return False
    if definition.exists() and lowers(Tokenizer.from_file(str(definition))):
        return False
    words = [token.removeprefix("##") for token in backend.get_vocab(False)]
    cased = sum(word.isalpha() and word != word.lower() for word in words)
    return cased > _CASED_SHARE * len(words)


def _special_tokens(tokenizer: Any, causal: bool, has_types: bool) -> dict[str, Any]:
    """Work out the fields of `SpecialTokens`, by tokenizing a sample text and a sample pair."""
    first, second = tokenizer([_FIRST, _SECOND], add_special_tokens=False).input_ids
    alone, pair = tokenizer(_FIRST, return_special_tokens_mask=True), tokenizer(_FIRST, _SECOND)
    start = alone.special_tokens_mask.index(0)
    opening, closing = alone.input_ids[:start], alone.input_ids[start + len(first) :]
    if not all(alone.special_tokens_mask[start + len(first) :]):
        raise ValueError("its template adds ordinary tokens after the text, or repeats the text")
    if has_types and any(alone.get("token_type_ids", [])):
        raise ValueError("it gives a single text a token type other than 0")

    head, tail = opening + first, second + closing
    between = pair.input_ids[len(head) : -len(tail)]
    types = pair.get("token_type_ids", []) if has_types else []
    usual_types = [0] * len(head + between) + [1] * len(tail)
    usual = pair.input_ids == head + between + tail and (types == usual_types or not any(types))

    named = {
        token.content: i for i, token in tokenizer.added_tokens_decoder.items() if token.special
    }
    if causal:
        # A causal model's first token draws much of the attention and has no probability of its
        # own, so a special token must come before the first word. <|endoftext|> is preferred
        # because it preceded each document in pretraining, even where a chat model has another
        # `bos_token`.
        starts = named.get("<|endoftext|>"), tokenizer.bos_token_id, tokenizer.eos_token_id
        if not (opening := opening or [i for i in starts if i is not None][:1]):
            raise ValueError("it has no bos_token or eos_token to begin a sequence with")
        between = between if usual and between else closing + opening
        return {"opening": opening, "closing": closing, "between": between, "unknown": opening[0]}
    return {
        "opening": opening,
        "closing": closing,
        "between": between if usual else None,
        "has_types": any(types),
        "mask": _first(tokenizer.mask_token_id, named.get("<mask>"), named.get("[MASK]")),
        "unknown": _first(
            tokenizer.unk_token_id, named.get("<unk>"), named.get("[UNK]"), *opening, 0
        ),
    }


def _first(*ids: int | None) -> int | None:
    return next((i for i in ids if i is not None), None)


def _placed(special: dict[str, Any]) -> set[int]:
    """Return the ids of the special tokens that this package itself puts into sequences."""
    ids = [*special["opening"], *special["closing"], *(special["between"] or [])]
    return {i for i in [*ids, special["unknown"], special.get("mask")] if i is not None}


def _literal_backend(tokenizer: Any, special: dict[str, Any]) -> Any:
    """Return the tokenizer's backend, changed so that typed text never becomes a special token."""
    from tokenizers import Regex, models, pre_tokenizers

    backend, named = tokenizer.backend_tokenizer, _placed(special) | set(tokenizer.all_special_ids)
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = True
    if isinstance(backend.model, models.BPE):
        backend.model.dropout = None
    added = backend.get_added_tokens_decoder()
    backend.add_special_tokens([t for i, t in added.items() if i in named and not t.special])
    reserved = named | {i for i, token in added.items() if token.special}

    # Some vocabularies, such as XLM-RoBERTa's, also hold the special tokens as ordinary pieces.
    # Such text is split after its first character, so that no piece can match the whole of it.
    cuts = []
    for i in sorted(reserved):
        text = backend.id_to_token(i) or ""
        if len(text) > 1 and i in backend.encode(f"{text} {text} ", add_special_tokens=False).ids:
            cuts.append(f"{re.escape(text[0])}(?={re.escape(text[1:])})")
    if cuts:
        cut = pre_tokenizers.Split(Regex("|".join(cuts)), "isolated")
        before = backend.pre_tokenizer
        backend.pre_tokenizer = cut if before is None else pre_tokenizers.Sequence([before, cut])
    return backend


def _check_ids(backend: Any, special: dict[str, Any], config: Any) -> None:
    """Refuse a tokenizer that can produce an id which the encoder lacks, or treats as padding."""
    reserved = {i for i, token in backend.get_added_tokens_decoder().items() if token.special}
    used = set(backend.get_vocab().values()) - reserved | _placed(special)
    if max(used) >= config.vocab_size:
        raise ValueError(
            f"it has {max(used) + 1} tokens, but the encoder has {config.vocab_size} embeddings"
        )
    if config.model_type.endswith("roberta") and config.pad_token_id in used:
        raise ValueError(  # RoBERTa gives no position to a token with the padding's id.
            f"its token {backend.id_to_token(config.pad_token_id)} is the pad_token_id of "
            "config.json"
        )


if __name__ == "__main__":
    # Hiding torch halves the time that transformers takes to import.
    sys.modules["torch"] = None  # type: ignore[assignment]
    print(json.dumps(read(**json.load(sys.stdin))))
