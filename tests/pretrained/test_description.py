"""Configs and tokenizers, against transformers' own reading of the same folder."""

import json
import shutil
import sys

import pytest
import tokenizers

from humor_jax import HumorJaxError
from humor_jax.benchmark import synthetic
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import GOLDEN, ROOT

TEXT = "Mayor's new Café plan: 12 345 NAPS"


def ours(pretrained):
    tokenizer = pretrained.tokenizer
    return [*tokenizer.opening, *tokenizer.ids([TEXT])[0], *tokenizer.closing]


def theirs(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)(TEXT).input_ids


def update(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def make_cased(folder, file):
    definition = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    pieces = sorted(definition["model"]["vocab"], key=definition["model"]["vocab"].get)
    pieces = [*list(dict.fromkeys(pieces))[:300], "Mayor", "Café"]
    definition["normalizer"]["lowercase"] = False
    definition["model"]["vocab"] = {piece: i for i, piece in enumerate(pieces)}
    content = "\n".join(pieces) if file == "vocab.txt" else json.dumps(definition)
    (folder / file).write_text(content, encoding="utf-8")
    return pieces.index("Mayor")


@pytest.mark.parametrize("file", ["vocab.txt", "tokenizer.json"])
@pytest.mark.parametrize("lower", [None, True, False])
def test_a_cased_vocabulary_keeps_its_case_unless_told_not_to(folder, tmp_path, file, lower):
    mayor = make_cased(folder, file)
    if lower is not None:
        update(folder / "tokenizer_config.json", do_lower_case=lower)
    for _ in "read", "cached":
        pretrained = HuggingFaceFolder(folder)
        assert (mayor in ours(pretrained)) == (not lower)
        assert lower is None or ours(pretrained) == theirs(folder)
        pretrained.save_inputs(tmp_path)
        assert theirs(tmp_path) == ours(pretrained)


def test_another_process_reads_the_same_and_this_one_imports_nothing(tmp_path, monkeypatch):
    expected = HuggingFaceFolder(GOLDEN / "modernbert").description_files()
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(tmp_path))
    monkeypatch.delitem(sys.modules, "transformers")
    assert HuggingFaceFolder(GOLDEN / "modernbert").description_files() == expected
    assert "transformers" not in sys.modules


def test_byte_pairs_come_from_their_two_files_and_their_settings(encoders, tmp_path):
    folder = shutil.copytree(encoders["roberta"], tmp_path / "roberta")
    tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    plain = ours(HuggingFaceFolder(folder))
    assert plain == ours(HuggingFaceFolder(encoders["roberta"]))
    update(folder / "tokenizer_config.json", add_prefix_space=True)
    assert ours(HuggingFaceFolder(folder)) == theirs(folder) != plain
    (folder / "merges.txt").unlink()
    with pytest.raises(HumorJaxError, match=r"no merges\.txt"):
        ours(HuggingFaceFolder(folder))


@pytest.mark.parametrize("name", ["roberta", "bert", "distilbert", "synthetic"])
def test_our_stand_ins_cache_what_transformers_reads(name, encoders, monkeypatch, tmp_path):
    folder = encoders.get(name) or synthetic.random_encoder("tiny")
    cached = HuggingFaceFolder(folder)
    expected = cached.architecture, ours(cached)
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(tmp_path))
    read = HuggingFaceFolder(folder)
    assert (read.architecture, ours(read)) == expected


def test_transformers_reads_a_folder_once_unless_the_cache_is_damaged(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(cache := tmp_path / "cache"))
    expected = ours(HuggingFaceFolder(folder))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        assert ours(HuggingFaceFolder(shutil.copytree(folder, folder / "copy"))) == expected
    (entry,) = cache.glob("encoders/*")
    entry.write_bytes(entry.read_bytes()[:500] + bytes(8) + entry.read_bytes()[508:])
    assert ours(HuggingFaceFolder(folder)) == expected


@pytest.mark.parametrize("stored", ["export", "run/encoder"])
def test_a_stored_model_never_needs_transformers(stored, tmp_path, monkeypatch):
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "transformers", None)
    folder = ROOT / "tests/fixtures/v1" / stored
    expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    assert ours(HuggingFaceFolder.find(str(folder))) == expected


def test_a_run_keeps_the_tokens_that_it_began_with(folder, tmp_path, monkeypatch):
    fingerprint = HuggingFaceFolder(folder).fingerprint
    mayor = make_cased(folder, "tokenizer.json")
    shutil.copytree(folder, tmp_path / "run/encoder", ignore=shutil.ignore_patterns("model*"))
    (tmp_path / "run/humor_jax.json").write_text("{}")
    update(folder / "tokenizer_config.json", do_lower_case=True)
    (folder / "adapter_config.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "transformers", None)
    reopened = HuggingFaceFolder.find(str(folder)).as_described_in(tmp_path / "run/encoder")
    assert mayor in ours(reopened) and reopened.fingerprint == fingerprint


def test_a_vocabulary_without_its_unknown_token_is_an_error(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("[PAD]\n[CLS]\n[SEP]\n[MASK]\nplan\n")
    with pytest.raises(HumorJaxError, match="UNK"):
        ours(HuggingFaceFolder(folder))


def test_code_that_a_folder_names_is_not_run(folder, tmp_path):
    expected = ours(HuggingFaceFolder(folder))
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    update(folder / "config.json", auto_map={"AutoConfig": "custom.Config"})
    update(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.T", "custom.T"]})
    assert ours(HuggingFaceFolder(folder)) == expected
    assert not (tmp_path / "ran").exists()


def test_what_a_config_leaves_out_is_transformers_default(encoders, tmp_path):
    folder = shutil.copytree(encoders["roberta"], tmp_path / "roberta")
    (folder / "config.json").write_text('{"model_type": "roberta", "pad_token_id": null}')
    pretrained = HuggingFaceFolder(folder)
    assert (pretrained.architecture.size, pretrained.architecture.first_position) == (768, 2)
    assert json.loads(pretrained.description_files()["config.json"])["pad_token_id"] == 1


@pytest.mark.parametrize(
    "change",
    [
        *({"model_type": "t5"}, {"model_type": ["bert"]}, {"hidden_act": "relu"}),
        *({"is_decoder": True}, {"is_causal": True}, {"per_layer_config": {"0": {}}}),
        *({"hidden_size": "16"}, {"num_attention_heads": 0}, {"num_hidden_layers": 10**9}),
        *({"type_vocab_size": True}, {"hidden_dropout_prob": [0.1]}),
    ],
    ids=str,
)
def test_an_unsupported_config_is_refused_by_its_key(folder, change):
    update(folder / "config.json", **change)
    with pytest.raises(HumorJaxError, match=f"not supported: its {next(iter(change))}"):
        HuggingFaceFolder(folder).prepare()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", [], "JSON object"),
        ("config.json", {"pad_token_id": "zero"}, "pad_token_id"),
        ("config.json", {"layer_norm_eps": None}, "layer_norm_eps"),
        ("adapter_config.json", {"peft_type": "LORA"}, "has an adapter"),
        ("config.json", {"id2label": 3}, r"config\.json"),
        ("config.json", {"num_attention_heads": 3}, "do not divide"),
        ("config.json", {"vocab_size": 9}, "9 embeddings"),
        ("tokenizer.json", [], "tokenizer"),
        ("tokenizer_config.json", [], "tokenizer"),
        ("tokenizer_config.json", {"do_lower_case": "no"}, "tokenizer"),
    ],
)
def test_other_faults_in_the_small_files_are_errors(folder, file, change, message):
    if change:
        update(folder / file, **change)
    else:
        (folder / file).write_text("[]")
    with pytest.raises(HumorJaxError, match=message):
        HuggingFaceFolder(folder).prepare()
