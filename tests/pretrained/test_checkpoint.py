"""Weights as other tools save them."""

import json
import os
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from humor_jax import HumorJaxError
from humor_jax.pretrained import huggingface
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import assert_identical

WORDS = "bert.embeddings.word_embeddings.weight"


def resave(folder, change, metadata=None):
    save_file(
        change(load_file(folder / "model.safetensors")), folder / "model.safetensors", metadata
    )


def rename(folder, new_name, metadata=None):
    resave(folder, lambda tensors: {new_name(name): x for name, x in tensors.items()}, metadata)


def contents(folder):
    opened = HuggingFaceFolder(folder)
    return opened.weights() | opened.masked_lm_weights(), opened.fingerprint


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_shards_in_any_precision_load(folder, dtype):
    expected = HuggingFaceFolder(folder).weights()
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        part = {name: x.astype(dtype) for name, x in tensors.items() if shards[name] == shard}
        save_file(part, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    sharded, fingerprint = contents(folder)
    for name, array in expected.items():
        np.testing.assert_array_equal(sharded[name], array.astype(dtype).astype("f4"), strict=True)
    HuggingFaceFolder(folder).save_weights(folder, sharded)
    assert HuggingFaceFolder(folder).fingerprint == fingerprint


@pytest.mark.parametrize(
    "new_name",
    [
        *(f"{p}.{{}}".format for p in ("module", "_orig_mod", "base_model.model", "my.encoder")),
        lambda name: name.replace("bert.", "0.auto_model."),
        lambda name: name.removeprefix("bert."),
        lambda name: name.replace(".attention.", "._checkpoint_wrapped_module.attention."),
        lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
    ],
)
def test_a_wrappers_names_give_the_same_weights(folder, new_name):
    expected = contents(folder)
    rename(folder, new_name)
    assert_identical(contents(folder), expected)


def test_a_wrappers_own_head_is_left_out(folder):
    expected = contents(folder)
    resave(folder, lambda tensors: tensors | {"regressor.weight": np.ones((1, 16))})
    assert_identical(contents(folder), expected)


@pytest.mark.parametrize(
    ("family", "decoder"),
    [
        ("bert", "cls.predictions.decoder"),
        ("roberta", "lm_head.decoder"),
        ("distilbert", "vocab_projector"),
    ],
)
def test_tied_tensors_may_be_kept_under_the_decoders_names(encoders, tmp_path, family, decoder):
    folder = shutil.copytree(encoders[family], tmp_path / family)
    kept = {
        f"{family}.embeddings.word_embeddings.weight": f"{decoder}.weight",
        f"{decoder.removesuffix('.decoder')}.bias": f"{decoder}.bias",
    }
    rename(folder, lambda name: f"module.{kept.get(name, name)}")
    assert_identical(contents(folder), contents(encoders[family]))


def test_an_untied_decoder_does_not_stand_in_for_the_embeddings(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    rename(folder, lambda name: name.replace(WORDS, "cls.predictions.decoder.weight"))
    with pytest.raises(HumorJaxError, match=r"no weights for embeddings\.word_embeddings"):
        HuggingFaceFolder(folder).weights()


@pytest.mark.parametrize("factor", [1, 2])
def test_a_decoder_that_was_saved_too_is_tied_only_if_it_is_equal(folder, factor):
    resave(folder, lambda t: t | {"cls.predictions.decoder.weight": factor * t[WORDS]})
    assert HuggingFaceFolder(folder).architecture.tied == (factor == 1)


def test_the_metadatas_aliases_are_followed(folder):
    expected, names = contents(folder), load_file(folder / "model.safetensors")
    # Two towers that share one encoder, whose embeddings a third module shares too.
    kept = {name: f"left.{name}" for name in names} | {WORDS: "a_table.weight"}
    aliases = {f"right.{name}": kept[name] for name in names} | {f"left.{WORDS}": kept[WORDS]}
    rename(folder, kept.get, aliases | {"format": "pt"})
    assert_identical(contents(folder), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {"bert.adapter.weight": np.zeros(1)}, r"does not know: adapter\.weight"),
        (lambda t: {n: x for n, x in t.items() if ".1.output" not in n}, r"for encoder\.layer\.1"),
        (lambda t: t | {f"teacher.{n}": x for n, x in t.items()}, "more than one encoder"),
        (lambda t: t | {WORDS: t[WORDS].astype(np.int8)}, "Quantised"),
        (lambda t: t | {WORDS: t[WORDS][:9]}, r"shape \(9, 16\), not \(400, 16\)"),
    ],
)
def test_weights_that_do_not_fit_are_refused(folder, change, message):
    resave(folder, change)
    with pytest.raises(HumorJaxError, match=message):
        HuggingFaceFolder(folder).weights()


@pytest.mark.parametrize(
    "index", [[], {}, *({"weight_map": x} for x in (None, ["a"], {}, {"a": 1}, {"a": "absent"}))]
)
def test_a_bad_index_is_refused(folder, index):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(HumorJaxError, match=r"index\.json"):
        HuggingFaceFolder(folder).weights()


def test_pickled_weights_are_never_loaded_and_fetch_says_so(folder, cli):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "Pickled" in cli("fetch", "quickstart", "--set", f"encoder.name={folder}", status=2).err


def test_loaded_weights_outlive_their_file(folder, encoders):
    weights = HuggingFaceFolder(folder).weights()
    with (folder / "model.safetensors").open("r+b") as file:
        file.write(bytes((folder / "model.safetensors").stat().st_size))
    assert_identical(weights, HuggingFaceFolder(encoders["bert"]).weights())


def test_a_fingerprint_is_hashed_once_and_again_after_any_write(folder, monkeypatch):
    monkeypatch.setattr("humor_jax.files._CLOCK_TICK", -1)
    first, path = HuggingFaceFolder(folder).fingerprint, folder / "model.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(huggingface, "hashlib", None)
        assert HuggingFaceFolder(folder).fingerprint == first
    before, word = path.stat(), load_file(path)[WORDS][7].tobytes()
    changed = path.read_bytes().replace(word, bytes(len(word)))
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # Until the clock has ticked.
        path.write_bytes(changed)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert HuggingFaceFolder(folder).fingerprint != first
