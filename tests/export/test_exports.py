import re
import shutil
from dataclasses import replace

import jax
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import humor_jax
from humor_jax.data.sources import SAMPLE
from humor_jax.export.model_card import model_card
from humor_jax.runs.stored import StoredEnsemble, open_stored
from tests.support import assert_close, finish, small, start

FRAME = pd.read_csv(SAMPLE / "dev.csv")
FINETUNE = "duluth-roberta-finetune"


def grades(model):
    return humor_jax.load(model).predict(FRAME).pred.to_numpy()


@pytest.mark.parametrize(
    "recipe",
    [
        FINETUNE,
        "duluth-bert-frozen",
        "lmml-joint",
        "lmml-bilstm",
        "duluth-cbow",
        "fast",
        "baseline",
    ],
)
def test_stablehlo_scores_as_the_run_does(runs, cli, tmp_path, recipe):
    cli("export", runs(recipe), tmp_path / "out", "--format", "stablehlo")
    assert_close(grades(tmp_path / "out"), grades(runs(recipe)))
    program = jax.export.deserialize(bytearray((tmp_path / "out/scoring.stablehlo").read_bytes()))
    assert program.platforms == ("cpu", "cuda", "tpu")
    assert jax.export.is_symbolic_dim(program.out_avals[0].shape[0])


def test_an_export_needs_no_run_no_encoder_no_network_and_no_torch(encoders, tmp_path, cli):
    encoder = shutil.copytree(encoders["roberta"], tmp_path / "encoder")
    model = humor_jax.train(
        "fast", out=tmp_path / "run", overrides=small("fast", {"roberta": encoder})
    )
    expected = model.score("a <b/>", "c")[0]
    cli("export", tmp_path / "run", tmp_path / "out")
    for folder in encoder, tmp_path / "run":
        shutil.rmtree(folder)
    prelude = "import sys; sys.modules.update(torch=None, huggingface_hub=None, transformers=None)"
    out, _ = finish(start("score", tmp_path / "out", "a <b/>", "c", prelude=prelude))
    assert float(out.split()[0]) == pytest.approx(expected, abs=1e-5)
    card = (tmp_path / "out/README.md").read_text()
    assert "model-labelled" in card and f"{model.summary['dev']['rmse']:.4f}" in card


def test_an_export_never_replaces_a_users_files(runs, cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "already exists" in cli("export", runs("baseline"), tmp_path, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_card_states_what_was_used_and_none_of_the_recipes_claims(runs, encoders):
    card = model_card(open_stored(runs("fast")))
    assert "Beats both papers" in (runs("fast") / "config.yaml").read_text()
    assert "Beats" not in card and "Humicroedit" not in card
    assert f"Encoder: `{encoders['roberta']}`" in card and "Training rows: 160." in card


@pytest.mark.parametrize(
    "text",
    [
        "x\n```\n# Big\n<script>alert(1)</script>\n````\n[a](http://b)",
        "`<img src=x>` ``*a*``",
        "a|<b>b</b> \\|<i>c</i> {recipe}",
    ],
)
def test_a_users_text_stays_text_in_a_card(runs, text):
    def markup(text):
        stored = open_stored(runs("baseline"))
        encoder = stored.summary["encoder"] | {"name": text}
        config = stored.config.model_copy(update={"description": text})
        stored = replace(stored, config=config, summary=stored.summary | {"encoder": encoder})
        both = StoredEnsemble({text: stored}, {text: 0.25}, 0, stored.summary)
        page = MarkdownIt().enable("table").render(model_card(stored) + model_card(both))
        assert "<td>0.250</td>" in page
        return re.findall("<[^>]*>", page)

    assert markup(text) == markup("plain")
