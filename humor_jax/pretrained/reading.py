"""What transformers makes of a folder's config and tokenizer.

`description.py` also runs this file as a program, so it imports nothing of ours.
"""

import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import Any

_FIRST, _SECOND = "a 1", "the end 2"  # Any two texts that have tokens.
# An uncased vocabulary may have a few capitalised words, put into its unused places.
_CASED_SHARE = 0.001


def read(folder: str, saved: dict[str, Any], causal: bool) -> dict[str, Any]:
    """The fields of a `Description`, or a `fault` and the part that is `unusable`."""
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
    """The keys that the family's own config class declares, and that are not at their defaults."""
    from transformers import PreTrainedConfig

    common = {field.name for field in dataclasses.fields(PreTrainedConfig)}
    own = [field for field in dataclasses.fields(config) if field.name not in common]
    values = config.to_dict()
    return [field.name for field in own if values.get(field.name) != field.default]


def _open_tokenizer(folder: Path, config: Any) -> tuple[Any, dict[str, Any]]:
    """The tokenizer, and any settings that we had to add to the folder's."""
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
    """Whether a cased vocabulary gets lower-cased text, though none of its files asks for that."""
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
    """The fields of `SpecialTokens`, from what the tokenizer adds to a text and a pair."""
    first, second = tokenizer([_FIRST, _SECOND], add_special_tokens=False).input_ids
    alone, pair = tokenizer(_FIRST, return_special_tokens_mask=True), tokenizer(_FIRST, _SECOND)
    start = alone.special_tokens_mask.index(0)
    opening, closing = alone.input_ids[:start], alone.input_ids[start + len(first) :]
    if not all(alone.special_tokens_mask[start + len(first) :]):
        raise ValueError("it repeats its text")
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
        # Its first token soaks up attention and has no probability, so that must not be a word.
        # Documents begin after <|endoftext|>, also where a chat model has another `bos_token`.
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
    """The special tokens that we put into sequences ourselves."""
    ids = [*special["opening"], *special["closing"], *(special["between"] or [])]
    return {i for i in [*ids, special["unknown"], special.get("mask")] if i is not None}


def _literal_backend(tokenizer: Any, special: dict[str, Any]) -> Any:
    """The tokenizer's backend, changed so that no typed text can become a special token."""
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
    # Their text is cut after its first character, so that no piece can match it.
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
    """Every id that a sequence can hold must mean to the encoder what it does to the tokenizer."""
    reserved = {i for i, token in backend.get_added_tokens_decoder().items() if token.special}
    used = set(backend.get_vocab().values()) - reserved | _placed(special)
    if max(used) >= config.vocab_size:
        raise ValueError(
            f"it has {max(used) + 1} tokens, but the encoder has {config.vocab_size} embeddings"
        )
    if config.model_type.endswith("roberta") and config.pad_token_id in used:
        raise ValueError(  # RoBERTa gives such a token no position.
            f"its token {backend.id_to_token(config.pad_token_id)} is the pad_token_id of "
            "config.json"
        )


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # It would double the import's time.
    print(json.dumps(read(**json.load(sys.stdin))))
