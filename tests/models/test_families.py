"""The families that are not BERT's, through training, the cache and export."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.recipes import load_recipe
from humor_jax.data.sources import SAMPLE
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs.feature_cache import MemoryStore
from humor_jax.runtime.devices import Devices
from tests.support import DEV, GOLDEN, as_arguments, assert_close, small

FRAME = pd.read_csv(SAMPLE / "dev.csv")
LLAMA = {"encoder.name": str(GOLDEN / "llama"), "data.sample": True, "train.devices": 1}
LOWER_HALF = [
    {"pool": "span", "depth": [0, 0.5]},
    {"pool": "headline", "depth": [0.25, 0.25]},
    {"pool": "last", "depth": [0.5, 0.5]},
]


def scorer_of(overrides, dtype="float32"):
    config, pretrained = load_recipe("fast", overrides), HuggingFaceFolder(GOLDEN / "llama")
    model = Siamese.of(config, pretrained.architecture, dtype)
    return JaxScorer(config, pretrained, model, Devices.choose(1))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2", "modernbert"])
def test_a_sharded_fine_tune_is_exported_to_pytorch(family, encoders, tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    changes = {"train__devices": 2, "train__max_steps": 2, "train__scan_layers": True}
    overrides = small("duluth-roberta-edit", encoders, **changes)
    overrides["encoder.name"] = str(GOLDEN / family)
    model = humor_jax.train("duluth-roberta-edit", out=tmp_path / "run", overrides=overrides)
    model.export(tmp_path / "export")
    theirs, report = transformers.AutoModel.from_pretrained(
        tmp_path / "export", output_loading_info=True
    )
    assert not any(report.values())
    before = transformers.AutoModel.from_pretrained(GOLDEN / family).state_dict()
    assert not any(torch.equal(x, before[name]) for name, x in theirs.state_dict().items())

    tokenizer = HuggingFaceFolder(tmp_path / "export").tokenizer
    views = make_views(DEV.edits[:3], load_recipe("fast").views, tokenizer)
    embedded = model.embed(FRAME.original[:3], FRAME.edit[:3])
    for ours, (sequence, _, _, start, stop) in zip(embedded, views.spans, strict=True):
        top = theirs.eval()(torch.tensor(views.sequence(sequence))[None].long())[0][0, start:stop]
        expected = torch.nn.functional.rms_norm(top, top.shape[1:]).mean(0)
        assert_close(ours, expected.detach().numpy(), 1e-4)


def test_only_the_layers_read_are_held_and_they_give_what_the_whole_model_does():
    shallow = scorer_of(LLAMA | {"head.bands": LOWER_HALF})
    whole = scorer_of(LLAMA)
    assert {name.split(".")[2] for name in shallow.frozen} == {"words", "0", "1"}
    assert shallow.frozen.keys() < whole.frozen.keys()

    views, store = shallow.tokenize(DEV.edits), MemoryStore()
    whole.cached(views, store)
    expected = shallow.cached(views, MemoryStore())
    shallow.frozen = None  # The whole model's entries serve it, so it needs no weights.
    assert_close(shallow.cached(views, store), expected)

    batch = fill(views, lay_out(views, np.arange(1), None), Shape(1, 128, 1, 32))
    last = jax.jit(lambda p: whole.model.encoder.bind(p)(batch))(whole.frozen)[2][
        0, views.lengths[0] - 1
    ]
    assert_close(expected[0, 2], last)
    assert np.square(last).mean() == pytest.approx(1)


def test_a_frozen_encoder_is_read_straight_into_bfloat16():
    rounded, exact = scorer_of(LLAMA, "bfloat16").frozen, scorer_of(LLAMA).frozen
    for name, array in rounded.items():
        assert array.dtype == ("float32" if name.endswith("scale") else "bfloat16")
        np.testing.assert_array_equal(array, exact[name].astype(array.dtype))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"head.bands": LOWER_HALF, "views.template": "News: {headline}"},
        {"encoder.kind": "surprise", "views.feature": "original"},
    ],
    ids=["lower layers", "surprise"],
)
def test_a_causal_kernel_grades_alike_cached_and_in_both_exports(changes, tmp_path):
    overrides = LLAMA | changes | {"kernel.widths": [1], "kernel.ridges": [1]}
    model = humor_jax.train("fast", out=tmp_path / "run", overrides=overrides)
    grades = model.predict(FRAME).pred.to_numpy()
    assert DEV.evaluate(grades)["rmse"] == pytest.approx(model.summary["dev"]["rmse"], abs=1e-4)
    for kind in "safetensors", "stablehlo":
        model.export(tmp_path / kind, kind)
        assert_close(humor_jax.load(tmp_path / kind).predict(FRAME).pred.to_numpy(), grades, 1e-3)
    exported, original = map(HuggingFaceFolder, (tmp_path / "safetensors", GOLDEN / "llama"))
    assert exported.fingerprint == original.fingerprint


@pytest.mark.parametrize(
    ("recipe", "family", "changes", "message"),
    [
        ("duluth-roberta-frozen", "gpt2", {}, "no mask token for views.feature=context"),
        ("lmml-mlm", "llama", {}, "no mask token for adapt.epochs"),
        ("fast", "bert", {"head.bands": LOWER_HALF}, "pool=last needs"),
        ("fast", "gpt2", {"head.bands": LOWER_HALF, "encoder.kind": "surprise"}, "pool=last needs"),
        ("fast", "bert", {"encoder.kind": "surprise"}, "needs a causal model"),
        ("duluth-roberta-edit", "gpt2", {"encoder.kind": "surprise"}, "needs head.kind=kernel"),
        ("fast", "gpt2", {"views.template": "News"}, "must hold {headline}"),
        ("fast", "gpt2", {"views.template": "{headline} {word}"}, "{word} is none of"),
        ("duluth-roberta-frozen", "bert", {"views.template": "{original} {headline}"}, "hides"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_made(
    recipe, family, changes, message, tmp_path
):
    overrides = LLAMA | {"encoder.name": str(GOLDEN / family)} | changes
    with pytest.raises(HumorJaxError, match=message):
        humor_jax.train(recipe, out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        (
            "llama",
            {"rope_parameters": {"rope_type": "yarn"}},
            "rope_parameters.rope_type is 'yarn'",
        ),
        ("llama", {"num_key_value_heads": 3}, "3 key heads do not divide"),
        ("llama", {"attention_bias": True}, "attention_bias is True"),
        ("gpt2", {"activation_function": "relu"}, "activation_function is 'relu'"),
        ("modernbert", {"norm_bias": True}, "norm_bias is True"),
    ],
)
def test_variants_that_we_do_not_compute_are_refused(family, changes, message, tmp_path):
    config = shutil.copytree(GOLDEN / family, tmp_path / family) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(HumorJaxError, match=message):
        HuggingFaceFolder(config.parent).prepare()


@pytest.mark.slow
def test_a_frozen_bfloat16_checkpoint_is_exported_as_it_is_and_opens_in_float32(tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    source, out = shutil.copytree(GOLDEN / "llama", tmp_path / "source"), tmp_path / "out"
    theirs = transformers.AutoModel.from_pretrained(source, dtype=torch.bfloat16)
    theirs.save_pretrained(source)
    out.mkdir()
    HuggingFaceFolder(source).save_inputs(out)
    HuggingFaceFolder(source).save_weights(out, {})
    assert b'"BF16"' in (out / "model.safetensors").read_bytes()
    again = transformers.AutoModel.from_pretrained(out)
    torch.testing.assert_close(again.state_dict(), theirs.float().state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_a_plan_counts_the_folds_and_the_refit(cli):
    overrides = LLAMA | {"train.epochs": 2, "train.shapes": 1, "data.folds": 3, "data.refit": True}
    printed = cli("plan", "duluth-roberta-edit", "--json", *as_arguments(overrides))
    steps = {stage["name"]: stage["steps"] for stage in json.loads(printed.out)["stages"]}
    assert steps["training (folds)"] == 2 * steps["training"]
    assert steps["training"] < steps["training (refit)"] < 1.5 * steps["training"]
