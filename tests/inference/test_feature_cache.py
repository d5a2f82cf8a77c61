import shutil

import pytest
from safetensors.numpy import load_file, save_file

import humor_jax
from humor_jax.config.recipes import load_recipe
from humor_jax.config.registry import ENCODERS
from humor_jax.inference import cached
from humor_jax.inference.calls import Calls
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runtime.devices import Devices
from tests.support import DEV, assert_close, assert_identical, small


@pytest.fixture
def encode(encoders, cache, monkeypatch):
    """Features for the sample's dev edits, and how many spans had to be encoded for them."""
    monkeypatch.setattr(cached, "_ENTRY_SPANS", 10)
    pack = Calls.on_tokens

    def run(folder=encoders["roberta"], precision="float32", fail_after=None):
        counts = []

        def counting(*arguments):
            if len(counts) == fail_after:
                raise KeyboardInterrupt
            counts.append(len(arguments[-1]))
            return pack(*arguments)

        monkeypatch.setattr(Calls, "on_tokens", counting)
        config, pretrained = load_recipe("fast"), HuggingFaceFolder(folder)
        model = Siamese.of(config, pretrained.architecture, precision)
        reader = JaxScorer(config, pretrained, model, Devices.choose(1))
        return reader.cached(reader.tokenize(DEV.edits), DiskStore()), sum(counts)

    return run


def test_an_interrupted_pass_keeps_what_it_had_and_nothing_is_encoded_twice(encode):
    with pytest.raises(KeyboardInterrupt):
        encode(fail_after=3)
    (first, rest), (second, again) = encode(), encode()
    assert (rest, again) == (10, 0)
    assert_identical(second, first)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:900] + bytes(8) + b[908:], lambda b: b""]
)
def test_a_damaged_entry_is_encoded_again(encode, cache, capsys, damage):
    expected, _ = encode()
    entry = next(cache.glob("features/*/*"))
    entry.write_bytes(damage(entry.read_bytes()))
    features, encoded = encode()
    assert encoded == 10 and "is damaged" in capsys.readouterr().err
    assert_close(features, expected)


def test_other_weights_or_another_precision_do_not_reuse_it(encode, encoders, tmp_path):
    folder = shutil.copytree(encoders["roberta"], tmp_path / "encoder")
    assert [encode()[1], encode(folder)[1], encode(precision="bfloat16")[1]] == [40, 0, 40]
    humor_jax.train("fast", out=tmp_path / "run", overrides=small("fast", {"roberta": folder}))
    tensors = load_file(folder / "model.safetensors")
    tensors["roberta.embeddings.LayerNorm.bias"][0] += 1
    save_file(tensors, folder / "model.safetensors")
    assert encode(folder)[1] == 40
    with pytest.raises(humor_jax.HumorJaxError, match="have changed since"):
        humor_jax.load(tmp_path / "run")


def test_a_long_pass_says_how_far_it_is(encode, monkeypatch, capsys):
    monkeypatch.setattr("humor_jax.inference.progress._LINE_SECONDS", 0)
    encode()
    assert "Encoding 40 views: 100%, 0:00:00 left" in capsys.readouterr().err


def test_a_registered_encoders_keys_and_code_tell_its_entries_apart(encoders, monkeypatch):
    pretrained = HuggingFaceFolder(encoders["roberta"])

    def name(overrides):
        model = Siamese.of(load_recipe("fast", overrides), pretrained.architecture)
        return cached.cache_names("abc", model)[0]

    def scaled(shift):
        class Scaled(Transformer):
            class Config(Transformer.Config):
                scale: float = 1

            def pool(self, batch):
                return super().pool(batch) + shift

        monkeypatch.setitem(ENCODERS.parts(), "scaled", Scaled)
        return {"encoder.kind": "scaled"}

    assert name({}) == "abc-float32"  # As the entries on users' disks are named.
    first = name(scaled(1))
    assert name(scaled(1)) == first
    assert first not in (name(scaled(2)), name(scaled(1) | {"encoder.scale": 2}))
