"""Reusing an encoder in a process that opens it many times."""

import shutil

import ml_dtypes
import pytest

from humor_jax.config.schema import Config
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained, reusing_encoders
from tests.support import assert_identical

WORDS = "encoder.embeddings.words"


def opened(name):
    return open_pretrained(Config().encoder.model_copy(update={"name": str(name)}))


def holds_weights(pretrained):
    return pretrained.weights()[WORDS] is pretrained.weights()[WORDS]


def test_only_a_process_that_asks_holds_weights_and_only_the_last_encoders(encoders):
    assert not holds_weights(opened(encoders["bert"]))
    with reusing_encoders():
        first = opened(encoders["bert"])
        assert holds_weights(first)
        second = opened(encoders["roberta"])
        assert holds_weights(second) and not holds_weights(first)
        assert opened(encoders["bert"]) is first
    assert not holds_weights(first) and opened(encoders["bert"]) is not first


def test_held_weights_equal_fresh_ones_in_any_precision_and_cannot_be_changed(folder):
    with reusing_encoders():
        for dtypes in None, {WORDS: ml_dtypes.bfloat16}, None:
            weights = opened(folder).weights(dtypes)
            assert_identical(weights, HuggingFaceFolder(folder).weights(dtypes))
            with pytest.raises(ValueError, match="read-only"):
                weights.pop(WORDS)[0] = 0


def test_a_changed_folder_is_opened_again(folder, encoders):
    with reusing_encoders():
        before = opened(folder).fingerprint
        shutil.copytree(encoders["roberta"], folder, dirs_exist_ok=True)
        assert opened(folder).fingerprint == opened(encoders["roberta"]).fingerprint != before
