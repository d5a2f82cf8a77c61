"""Saving each family's weights in Hugging Face's format, and their fingerprints."""

import pytest
from safetensors.numpy import load_file

from humor_jax.models.families.known import FAMILIES
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import GOLDEN, assert_identical

# Stored runs name their encoders by these digests, so they must never change.
FINGERPRINTS = {
    "xlm-roberta": "2fe895a9b124ca0f3707c236e2d7d2c8969907b56fa2e27dc428df7a98192e9d",
    "modernbert": "e051ac8fe3acebf92b0f5611564e3f50b755e6697adbf1df0e5d9623b45db087",
    "gpt2": "67f366fbf57dd0dc5fe61cb036b747e9ce2cb0805d3769db5eef8d5e2ce21ac3",
    "llama": "4d99bb012cf7e3c1cc6d5fe8a2ad97c84e072118870c359b1035228e1874f355",
    "bert": "1f28f95dd8db85f410bc6a000075ee04c992c8a8cba76e1993afd72e9f3ce2e6",
    "roberta": "9eab53343e44fb5adc27ca0f77e2cc0248302af8997e105dd4238d3fe9077e3b",
    "distilbert": "a8c12c9aceafe4499eff00ad3ad1d0dcc5c3a4dc24570cc5b162307b3dbc51d1",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_are_written_as_transformers_wrote_them(family, tmp_path):
    original = HuggingFaceFolder(GOLDEN / family)
    theirs = load_file(GOLDEN / family / "model.safetensors")
    if FAMILIES[family].causal:  # With no head to go with it, the encoder is written bare.
        params, theirs = original.weights(), {n.split(".", 1)[1]: x for n, x in theirs.items()}
    else:
        params = original.weights() | original.masked_lm_weights()
    assert original.save_weights(tmp_path, params) == {}
    assert_identical(load_file(tmp_path / "model.safetensors"), theirs)


@pytest.mark.parametrize("family", FINGERPRINTS)
def test_fingerprints_are_those_released(family):
    assert HuggingFaceFolder(GOLDEN / family).fingerprint == FINGERPRINTS[family]
