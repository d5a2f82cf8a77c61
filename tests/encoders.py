"""Tiny pretrained encoders and word vectors, written as users would have them."""

import json

import numpy as np
import tokenizers

from humor_jax.benchmark.synthetic import random_weights
from humor_jax.files import locate
from humor_jax.models.families.family import masked_lm_shapes
from humor_jax.models.families.known import FAMILIES
from humor_jax.pretrained.description import Description, memo_of
from humor_jax.pretrained.tensors import save_tensors
from tests.support import DEV, TRAIN

SIZE, LAYERS = 16, 2


def write_encoder(folder, family):
    """A two-layer encoder with a masked-language-model head and a real kind of tokenizer."""
    folder.mkdir(parents=True)
    tokenizer = _byte_pairs() if family == "roberta" else _word_pieces()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"model_type": family, "vocab_size": 400, "max_position_embeddings": 258}
    if family == "distilbert":
        config |= {"dim": SIZE, "n_layers": LAYERS, "n_heads": 2, "hidden_dim": 32}
    else:
        config |= {"hidden_size": SIZE, "num_hidden_layers": LAYERS, "num_attention_heads": 2}
        config |= {"intermediate_size": 32, "type_vocab_size": 1 if family == "roberta" else 2}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {f"{family}.{name}": x for name, x in random_weights(config, 0.3).items()}
    random = np.random.default_rng(1)
    for ours, shape in masked_lm_shapes(FAMILIES[family].architecture(config, family)).items():
        (theirs,) = FAMILIES[family].tensors(ours, shape)
        tensors[theirs] = 0.3 * random.standard_normal(shape, np.float32)
    save_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    # As if it had been opened before, which spares every process the import of transformers.
    memo_of(locate(folder)).write(Description(config, tokenizer.to_str()))
    return str(folder)


def _byte_pairs():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([edit.original for edit in TRAIN.edits], trainer)
    return tokenizer


def _word_pieces():
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    words = sorted({word for edit in TRAIN.edits for word in edit.original.lower().split()})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    vocabulary = {piece: i for i, piece in enumerate([*pieces, *words][:400])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(pieces[:5])
    return tokenizer


def write_vectors(path):
    """Word vectors for every word of the sample, and one more."""
    edits = TRAIN.edits + DEV.edits
    words = sorted({w for e in edits for w in f"{e.original} {e.replacement}".lower().split()})
    random = np.random.default_rng(0)
    table = {word: random.normal(size=6).round(4) for word in [*words, "^", "<", "zeppelin"]}
    path.write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in table.items()))
    return str(path)
