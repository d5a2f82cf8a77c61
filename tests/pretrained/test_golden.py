"""Each family against what PyTorch computed from a model that transformers saved."""

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.schema import Config, ViewsConfig
from humor_jax.data.headlines import parse_edit
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.families import FAMILIES
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import ROOT, assert_close, assert_identical

GOLDEN = ROOT / "tests/fixtures/golden"
# Stored runs name their encoders by these digests, so they must never change.
FINGERPRINTS = {
    "bert": "1f28f95dd8db85f410bc6a000075ee04c992c8a8cba76e1993afd72e9f3ce2e6",
    "roberta": "9eab53343e44fb5adc27ca0f77e2cc0248302af8997e105dd4238d3fe9077e3b",
    "distilbert": "a8c12c9aceafe4499eff00ad3ad1d0dcc5c3a4dc24570cc5b162307b3dbc51d1",
}


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_hidden_states_and_logits_are_pytorchs(family):
    pretrained = HuggingFaceFolder(GOLDEN / family)
    expected = load_file(GOLDEN / family / "expected.safetensors")
    edit, length = parse_edit("Senate passes <budget/> bill", "nap"), len(expected["tokens"])
    views = make_views([edit], ViewsConfig(feature="original", joint=True), pretrained.tokenizer)
    batch = fill(views, lay_out(views, np.arange(2), 64), Shape(1, 64, 16, 16))
    assert batch.tokens[0, :length].tolist() == expected["tokens"].tolist()
    model = Siamese.of(Config(), pretrained.architecture)

    @jax.jit
    def outputs(params):
        hidden = [state[0, :length] for state in model.encoder.bind(params)(batch)]
        return hidden, model.masked_lm.bind(params)(hidden[-1], params["encoder.embeddings.words"])

    hidden, logits = outputs(pretrained.weights() | pretrained.masked_lm_weights())
    assert_close(np.stack(hidden), expected["hidden"], 2e-5)
    assert_close(logits, expected["logits"], 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_are_written_as_transformers_wrote_them(family, tmp_path):
    original = HuggingFaceFolder(GOLDEN / family)
    assert original.save_weights(tmp_path, original.weights() | original.masked_lm_weights()) == {}
    assert_identical(*(load_file(f / "model.safetensors") for f in (tmp_path, GOLDEN / family)))


@pytest.mark.parametrize("family", FINGERPRINTS)
def test_fingerprints_are_those_of_the_first_release(family):
    assert HuggingFaceFolder(GOLDEN / family).fingerprint == FINGERPRINTS[family]
