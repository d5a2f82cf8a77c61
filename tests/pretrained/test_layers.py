"""`encoder.layers`, which keeps only the lowest layers of a checkpoint."""

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.batching.batch import Batch
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE
from humor_jax.models.families.known import FAMILIES
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.opening import open_pretrained, require_fit, reusing_encoders
from humor_jax.runs.stored import open_stored
from tests.support import GOLDEN, assert_close, small


def recipe(family, layers, name="lora"):
    return load_recipe(name, {"encoder.name": str(GOLDEN / family), "encoder.layers": layers})


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_lowest_layer_gives_what_transformers_does_with_the_saved_config(family, tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    config = recipe(family, 1)
    pretrained = open_pretrained(config.encoder)
    pretrained.save_inputs(tmp_path)
    their_config = transformers.AutoConfig.from_pretrained(tmp_path)
    assert their_config.num_hidden_layers == 1
    theirs = transformers.AutoModel.from_pretrained(GOLDEN / family, config=their_config).eval()

    tokens = np.arange(5, 14)[None]
    batch = Batch(tokens, tokens - 5, 0 * tokens, 0 * tokens, None, None, None)
    encoder = Siamese.of(config, pretrained.architecture).encoder.bind(pretrained.weights())
    expected = theirs(torch.tensor(tokens))[0][0].detach().numpy()
    assert_close(encoder.hidden_states(batch)[-1], expected, 1e-4)


def test_a_cut_encoder_is_never_taken_for_the_whole_one():
    with reusing_encoders():
        whole, cut = (open_pretrained(recipe("bert", layers).encoder) for layers in (None, 1))
    assert cut.fingerprint != whole.fingerprint and cut.weights().keys() < whole.weights().keys()


def test_more_layers_than_the_checkpoint_has_are_refused():
    config = recipe("bert", 30)
    with pytest.raises(HumorJaxError, match=r"it has 2 layers, and encoder\.layers is 30"):
        require_fit(config, open_pretrained(config.encoder))


def test_surprise_needs_every_layer():
    with pytest.raises(HumorJaxError, match="surprise needs all the layers"):
        load_recipe("fast", {"encoder.kind": "surprise", "encoder.layers": 1})


@pytest.mark.slow
def test_a_lora_run_on_the_lowest_layers_opens_and_exports_only_those(encoders, tmp_path):
    overrides = small("lora-xl", encoders, train__max_steps=2, train__devices=1)
    overrides |= {"encoder.name": str(GOLDEN / "llama"), "encoder.layers": 2}
    model = humor_jax.train("lora-xl", out=tmp_path / "run", overrides=overrides)
    model.export(tmp_path / "export")
    assert open_pretrained(recipe(tmp_path / "export", None).encoder).architecture.layers == 2
    assert "up to layer 2" in (tmp_path / "export/README.md").read_text()

    dev = pd.read_csv(SAMPLE / "dev.csv")
    for folder in "run", "export":
        grades = humor_jax.load(tmp_path / folder).score(dev.original, dev.edit)
        rmse = np.sqrt(np.mean((grades - dev.meanGrade) ** 2))
        assert rmse == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)

    further = {"head": {"kind": "contrast"}, "views": {"feature": "edit"}}
    further["train"] = {"init_from": tmp_path / "run", "max_steps": 1, "devices": 1}
    humor_jax.train(further, data=SAMPLE, out=tmp_path / "further")
    assert open_stored(tmp_path / "further").config.encoder.layers == 2
    with pytest.raises(HumorJaxError, match=r"a model of train\.init_from keeps all its 2"):
        humor_jax.train(further | {"encoder": {"layers": 1}}, data=SAMPLE, out=tmp_path / "fewer")
