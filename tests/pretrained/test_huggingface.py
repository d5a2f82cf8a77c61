import json
import shutil

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

from humor_jax import HumorJaxError
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import assert_identical


@pytest.fixture
def folder(encoders, tmp_path):
    return shutil.copytree(encoders["bert"], tmp_path / "bert")


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_weights_survive_the_round_trip(encoders, family, tmp_path):
    original = HuggingFaceFolder(encoders[family])
    params = original.weights() | original.masked_lm_weights()
    original.save_inputs(tmp_path)
    assert original.save_weights(tmp_path, params) == {}
    files = (f"{path}/model.safetensors" for path in (tmp_path, encoders[family]))
    assert_identical(*map(load_file, files))
    assert HuggingFaceFolder(tmp_path).fingerprint == original.fingerprint


def test_sharded_half_precision_weights_load(folder):
    expected = HuggingFaceFolder(folder).weights()
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        part = {name: x.astype(np.float16) for name, x in tensors.items() if shards[name] == shard}
        save_file(part, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    rounded = {name: x.astype(np.float16).astype(np.float32) for name, x in expected.items()}
    assert_identical(HuggingFaceFolder(folder).weights(), rounded)


def test_a_folder_with_only_a_vocabulary_gets_its_tokenizer(folder):
    expected = HuggingFaceFolder(folder).tokenizer.split(["Mayor's new plan"])
    vocabulary = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    (folder / "tokenizer.json").unlink()
    assert HuggingFaceFolder(folder).tokenizer.split(["Mayor's new plan"]) == expected


def test_unmapped_and_unfilled_weights_are_errors(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {"bert.adapter.weight": np.zeros(1)}, folder / "model.safetensors")
    with pytest.raises(HumorJaxError, match=r"unmapped weights: adapter\.weight"):
        HuggingFaceFolder(folder).weights()
    del tensors["bert.encoder.layer.1.output.dense.bias"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(HumorJaxError, match=r"no weights for encoder\.layer\.1\.output"):
        HuggingFaceFolder(folder).weights()


@pytest.mark.parametrize(
    "change", [{"model_type": "gpt2"}, {"hidden_act": "relu"}, {"is_decoder": True}], ids=str
)
def test_an_unsupported_architecture_is_an_error(folder, change):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(HumorJaxError, match=f"not supported: its {next(iter(change))}"):
        HuggingFaceFolder(folder)


def test_pickled_weights_are_never_loaded(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(HumorJaxError, match="Pickled"):
        HuggingFaceFolder(folder).weights()
