"""Special tokens, and settings saved in a tokenizer, against transformers."""

import json
import shutil

import pytest
import tokenizers

from humor_jax import HumorJaxError
from humor_jax.batching.views import make_views
from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import ViewsConfig
from humor_jax.preprocessing import parse_edit
from humor_jax.pretrained.description import SPECIAL_TOKENS
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import require_fit
from tests.support import GOLDEN

SPECIALS = ["<bos>", "<pad>", "<eos>", "<unk>", "<gap>"]
EDIT = parse_edit("mayor opens <bridge/>", "goat")
ORIGINAL, EDITED = "mayor opens bridge", "mayor opens goat"


def write(folder, family, single, pair=None, **settings):
    """A golden model with a tokenizer of whole words, among which are HTML's tags."""
    from transformers import PreTrainedTokenizerFast

    shutil.copytree(GOLDEN / family, folder, ignore=shutil.ignore_patterns("tokenizer*"))
    words = {word: i for i, word in enumerate([*SPECIALS, *ORIGINAL.split(), "goat"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    core.add_tokens([*SPECIALS, "<s>", "</s>", "<mask>"])
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single, pair, [(name, words[name]) for name in SPECIALS]
    )
    settings = {"unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<gap>"} | settings
    theirs = PreTrainedTokenizerFast(tokenizer_object=core, **settings)
    theirs.save_pretrained(folder)
    return theirs


def stored(pretrained, folder):
    folder.mkdir()
    pretrained.save_inputs(folder)
    (folder / "humor_jax.json").write_text("{}")
    return HuggingFaceFolder(folder)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    ("family", "single", "pair"),
    [
        ("bert", "<bos> $A <eos>", "<bos> $A <eos> $B:1 <eos>:1"),
        ("bert", "$A <eos> <bos>", "$A <eos> <eos> $B:0 <eos> <bos>"),
        ("modernbert", "$A", "$A $B:1"),
        ("llama", "<bos> $A <eos>", "<bos> $A <eos> <bos> $B <eos>"),
    ],
)
def test_sequences_are_framed_by_the_post_processor(tmp_path, family, single, pair, typed):
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * typed
    theirs = write(tmp_path / "source", family, single, pair, model_input_names=inputs)
    source, expected = HuggingFaceFolder(tmp_path / "source"), theirs(ORIGINAL, EDITED)
    for tokenizer in source.tokenizer, stored(source, tmp_path / "export").tokenizer:
        alone = make_views([EDIT], ViewsConfig(feature="edit"), tokenizer)
        assert alone.tokens.tolist() == theirs(EDITED).input_ids
        joint = make_views([EDIT], ViewsConfig(feature="original", joint=True), tokenizer)
        assert joint.tokens.tolist() == expected.input_ids
        if family == "bert":
            assert joint.types.tolist() == expected.get("token_type_ids", [0] * len(joint.types))
            assert tokenizer.mask == theirs.mask_token_id


def test_a_causal_model_that_adds_nothing_opens_with_its_bos_token(tmp_path):
    theirs = write(tmp_path / "with", "llama", "$A", bos_token="<bos>")
    assert HuggingFaceFolder(tmp_path / "with").tokenizer.opening == (theirs.bos_token_id,)
    write(tmp_path / "without", "llama", "$A")
    with pytest.raises(HumorJaxError, match="no bos_token"):
        HuggingFaceFolder(tmp_path / "without").prepare()


@pytest.mark.parametrize(
    ("views", "message"),
    [({"feature": "context"}, "no mask token"), ({"feature": "original", "joint": True}, "a pair")],
)
def test_what_a_tokenizer_lacks_refuses_only_the_views_that_need_it(tmp_path, views, message):
    write(tmp_path / "source", "bert", "<bos> $A <eos>", "<bos> $B <eos> $A", mask_token=None)
    pretrained = HuggingFaceFolder(tmp_path / "source")
    require_fit(load_recipe("duluth-roberta-edit"), pretrained)
    with pytest.raises(HumorJaxError, match=message):
        require_fit(load_recipe("duluth-roberta-edit", {"views": views}), pretrained)


@pytest.mark.parametrize("family", ["words", "bert", "roberta", "xlm-roberta", "gpt2"])
def test_typed_special_tokens_stay_text(tmp_path, family):
    folder = tmp_path / "source"
    if family == "words":
        write(folder, "bert", "<bos> $A <eos>", additional_special_tokens=["<bos>"])
    else:
        shutil.copytree(GOLDEN / family, folder)
    definition = json.loads((folder / "tokenizer.json").read_text())
    specials = {
        t["content"]: t["id"] for t in definition["added_tokens"] if t["id"] < 5 or t["special"]
    }
    for token in definition["added_tokens"]:
        token["special"] = False
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    source = HuggingFaceFolder(folder)
    for tokenizer in source.tokenizer, stored(source, tmp_path / "export").tokenizer:
        allowed = set() if family == "gpt2" else {tokenizer.unknown}
        for ids in tokenizer.ids([f"{text} a {text} b{text}c" for text in specials]):
            assert set(ids) & set(specials.values()) <= allowed


def test_a_saved_dropout_padding_and_truncation_have_no_effect(tmp_path):
    folder, texts = shutil.copytree(GOLDEN / "roberta", tmp_path / "source"), ["best bees"] * 20
    core = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = [each.ids for each in core.encode_batch(texts, add_special_tokens=False)]
    core.model.dropout = 0.5
    core.enable_padding(length=40)
    core.enable_truncation(4)
    core.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert HuggingFaceFolder(folder).tokenizer.ids(texts) == expected
    (folder / "humor_jax.json").write_text("{}")
    assert HuggingFaceFolder(folder).tokenizer.ids(texts) == expected


def test_a_token_beyond_the_embeddings_matters_only_if_text_can_become_it(tmp_path):
    folder = shutil.copytree(GOLDEN / "gpt2", tmp_path / "source")
    core = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    core.add_special_tokens([f"<extra{i}>" for i in range(40)])
    core.save(str(folder / "tokenizer.json"))
    assert HuggingFaceFolder(folder).tokenizer.size == 64
    core.add_tokens(["goat"])
    core.save(str(folder / "tokenizer.json"))
    with pytest.raises(HumorJaxError, match="64 embeddings"):
        HuggingFaceFolder(folder).prepare()


def test_a_stored_model_keeps_the_reading_that_it_was_trained_with(tmp_path):
    write(tmp_path / "source", "llama", "<bos> $A")
    export = stored(HuggingFaceFolder(tmp_path / "source"), tmp_path / "export").folder
    config = json.loads((export / "config.json").read_text()) | {"is_causal": False}
    del config[SPECIAL_TOKENS]
    (export / "config.json").write_text(json.dumps(config))
    tokenizer = HuggingFaceFolder(export).tokenizer
    assert list(tokenizer.opening) == tokenizer.ids(["<s>"])[0]
