"""Each family against what PyTorch computed from a model that transformers saved."""

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import log_softmax

from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import Config, ViewsConfig
from humor_jax.models.families.known import FAMILIES
from humor_jax.models.siamese import Siamese
from humor_jax.preprocessing import parse_edit
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import GOLDEN, assert_close

CAUSAL = ("gpt2", "llama")


def batch_of(pretrained, width):
    """The golden sequence and a longer one, and where the first lies. Packed, they share a row."""
    edits = [parse_edit("Senate passes <budget/> bill", edit) for edit in ("nap", "long nap")]
    views = make_views(edits, ViewsConfig(feature="original", joint=True), pretrained.tokenizer)
    layout = lay_out(views, np.arange(4), width)
    batch = fill(views, layout, Shape(2, 128, 4, 32))
    assert (layout.column[0] > 0) == bool(width)
    return batch, batch.segments == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_hidden_states_and_logits_are_pytorchs_packed_or_not(family):
    pretrained = HuggingFaceFolder(GOLDEN / family)
    expected = load_file(GOLDEN / family / "expected.safetensors")
    model, masked = Siamese.of(Config(), pretrained.architecture), family not in CAUSAL
    params = pretrained.weights() | (pretrained.masked_lm_weights() if masked else {})

    @jax.jit
    def outputs(params, batch):
        hidden = model.encoder.bind(params).hidden_states(batch)
        words = params["encoder.embeddings.words"]
        guess = model.masked_lm.bind(params) if masked else lambda top, words: top @ words.T
        return hidden, guess(hidden[-1], words)

    for width in 128, None:
        batch, where = batch_of(pretrained, width)
        assert batch.tokens[where].tolist() == expected["tokens"].tolist()
        hidden, logits = outputs(params, batch)
        np.testing.assert_allclose(np.stack(hidden)[:, where.ravel()], expected["hidden"], 0, 1e-4)
        assert_close(np.stack(hidden)[:, where.ravel()], expected["hidden"], 2e-5)
        assert_close(np.asarray(logits)[where.ravel()], expected["logits"], 5e-6)


@pytest.mark.parametrize("family", CAUSAL)
def test_surprise_is_what_pytorchs_logits_give(family):
    pretrained = HuggingFaceFolder(GOLDEN / family)
    expected = load_file(GOLDEN / family / "expected.safetensors")
    tokens, logits = expected["tokens"], expected["logits"].astype(float)
    each = np.append(np.nan, log_softmax(logits, axis=1)[np.arange(len(tokens) - 1), tokens[1:]])
    config = load_recipe("fast", {"encoder.kind": "surprise"})
    batch, where = batch_of(pretrained, 128)
    pooled = jax.jit(Siamese.of(config, pretrained.architecture).pool)(pretrained.weights(), batch)
    for span in 0, 1:  # The edit, and the original word.
        begin, end, start, stop = batch.spans[span, 1:] - where[0].argmax()
        whole = each[begin + 1 : end]
        wanted = [[each[start:stop].sum(), each[stop:end].mean()], [whole.sum(), whole.mean()]]
        np.testing.assert_allclose(pooled[span, :, 0], wanted, rtol=1e-5)
