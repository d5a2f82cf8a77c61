"""Random stand-ins for an encoder and for the task's data, with the real sizes and lengths.

Both are written as ordinary folders, so a benchmark runs the same code as a real run.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.errors import HumorJaxError, suggestion
from humor_jax.files import cache_folder, locate, staged, write_json
from humor_jax.models.families.known import FAMILIES
from humor_jax.pretrained.description import Description, memo_of
from humor_jax.pretrained.tensors import save_tensors

# Each encoder's hidden size, layers, heads and vocabulary. `thin` has as many arrays as
# roberta-base but almost no arithmetic, so it shows the host's share of a step.
_SIZES = {
    "tiny": (32, 1, 1, 16_000),
    "thin": (8, 12, 1, 16_000),
    "all-MiniLM-L6-v2": (384, 6, 12, 30_522),
    "roberta-base": (768, 12, 12, 50_265),
    "roberta-large": (1024, 24, 16, 50_265),
}
# These were counted on the task's training set with RoBERTa's tokenizer. _HEADLINES is a histogram
# of the headlines' lengths, from 6 tokens up. _SPANS and _EDITS are histograms of the lengths of
# the spans and of their replacements, from 1 token up. _WORDS is the number of different tokens.
_HEADLINES = (
    *(6, 26, 95, 179, 358, 520, 667, 777, 903, 928, 798, 760, 702, 579, 539, 481, 376, 263, 210),
    *(149, 95, 63, 32, 38, 21, 21, 37, 9, 8, 3, 0, 0, 0, 0, 0, 3, 0, 3, 0, 0, 0, 0, 3),
)
_SPANS, _EDITS, _WORDS = (8096, 1274, 243, 31, 8), (6418, 2362, 743, 113, 14, 1, 1), 13_706
_ROWS = {"train": 9652, "train_funlines": 8248, "dev": 2419, "test": 3024}
_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def random_encoder(name: str) -> Path:
    if name not in _SIZES:
        raise HumorJaxError(f"No random encoder is named {name}.{suggestion(name, _SIZES)}")
    folder = cache_folder("synthetic", f"v3-{name}")
    if not folder.exists():
        with staged(folder) as scratch:
            scratch.mkdir()
            _write_encoder(scratch, *_SIZES[name])
    return folder


def random_data() -> Path:
    folder = cache_folder("synthetic", "v2-data")
    if not folder.exists():
        with staged(folder) as scratch:
            scratch.mkdir()
            for seed, (split, rows) in enumerate(_ROWS.items()):
                (scratch / f"{split}.csv").write_text(_rows(rows, np.random.default_rng(seed)))
    return folder


def _write_encoder(folder: Path, size: int, layers: int, heads: int, vocabulary: int) -> None:
    config = {
        **{"model_type": "roberta", "hidden_size": size, "intermediate_size": 4 * size},
        **{"num_hidden_layers": layers, "num_attention_heads": heads, "vocab_size": vocabulary},
        **{"max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    }
    write_json(folder / "config.json", config)
    words = {word: i for i, word in enumerate([*_SPECIALS, *map(str, range(_WORDS))])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(_SPECIALS)
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    # Otherwise transformers would make RoBERTa's byte-pair tokenizer out of this vocabulary.
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    write_json(folder / "tokenizer_config.json", settings | {"mask_token": "<mask>"})
    save_tensors(folder / "model.safetensors", random_weights(config), {"format": "pt"})
    # Caching the encoder's description now saves a benchmark from importing transformers for it.
    memo_of(locate(folder)).write(Description(config, tokenizer.to_str()))


def random_weights(config: dict[str, Any], spread: float = 0.02) -> Params:
    """Random tensors for an encoder, under Hugging Face's names."""
    family, random = FAMILIES[config["model_type"]], np.random.default_rng(0)
    return {
        name: spread * random.standard_normal(size, np.float32) + ours.endswith("scale")
        for ours, shape in family.shapes(family.architecture(config, "a random encoder")).items()
        for name, size in family.tensors(ours, shape).items()
    }


def _rows(count: int, random: np.random.Generator) -> str:
    """A CSV file's text. As in the task, a headline has about three edits at two spans."""

    def draw(counts: tuple[int, ...]) -> NDArray:
        return 1 + random.choice(len(counts), count, p=np.array(counts) / sum(counts))

    def words(length: int) -> list[str]:
        return list(map(str, random.integers(_WORDS, size=length)))

    lengths, spans, edits = draw(_HEADLINES) + 3, draw(_SPANS), draw(_EDITS)
    lines = ["id,original,edit,meanGrade"]
    for row in range(count):
        if row % 3 == 0:
            headline = words(lengths[row])
        if row % 3 < 2:
            width = min(spans[row], len(headline))
            start = random.integers(len(headline) - width + 1)
            span = f"<{' '.join(headline[start : start + width])}/>"
            original = " ".join([*headline[:start], span, *headline[start + width :]])
        lines.append(f"{row},{original},{' '.join(words(edits[row]))},{random.integers(11) / 5}")
    return "\n".join(lines) + "\n"
