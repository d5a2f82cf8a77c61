import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.batching.batch import Labels
from humor_jax.config.recipes import load_recipe
from humor_jax.config.registry import LOSSES
from humor_jax.data.sources import SAMPLE
from tests.support import NO_DROPOUT, assert_close, history, loss_and_gradients, small

FROZEN = "duluth-roberta-frozen"


def loss(name, **options):
    config = load_recipe({"train": {"loss": name}, "loss": options})
    return config.loss_type(config.loss)


def test_huber_worked_by_hand():
    values = loss("huber", delta=1)(np.array([[[1.5]], [[4.0]]]), Labels(np.ones((2, 1)), None))
    assert_close(values.ravel(), np.array([0.125, 2.5]))


def test_pairwise_worked_by_hand():
    outputs, gold = np.array([[[1.0], [2.0]]] * 3), np.array([[1.0, 2], [2, 1], [1, 1]])
    values = loss("pairwise", temperature=0.5, mse_weight=3)(outputs, Labels(gold, None))
    assert_close(values, np.array([np.log1p(np.exp(-2)), np.log1p(np.exp(2)) + 3, 1.5]))


def test_judges_worked_by_hand():
    outputs, judges = np.log([[[0.1, 0.2, 0.3, 0.4]]]), np.array([[[0.6, 0, 0.4, 0]]])
    value = loss("judges")(outputs, Labels(None, None, judges)).item()
    assert value == pytest.approx(-0.6 * np.log(0.1) - 0.4 * np.log(0.3))
    assert loss("judges").grades(outputs).item() == pytest.approx(2)


@pytest.mark.parametrize("name", ["mse", "huber", "pairwise"])
def test_a_rating_loss_is_the_same_on_every_scale(name):
    outputs, gold = np.random.default_rng(0).normal(size=(2, 5, 2))
    outputs, labels, percent = outputs[..., None], Labels(gold, None), Labels(60 + 20 * gold, None)
    plain, scaled = loss(name), loss(name, centre=60, spread=20)
    assert_close(scaled(outputs, percent), plain(outputs, labels))
    assert_close(scaled.grades(outputs), 60 + 20 * outputs[..., 0])
    assert_close(scaled.grades(scaled.constant(percent)), percent.grades.mean())


def test_a_registered_function_gets_grades_on_the_scale_of_the_data(monkeypatch):
    monkeypatch.setattr(LOSSES, "_parts", dict(LOSSES.parts()))
    humor_jax.register_loss("gap")(lambda predicted, gold: predicted - gold)
    gap = loss("gap", centre=60, spread=20)
    values = gap(np.array([[[0.0]], [[1.5]]]), Labels(np.array([[55.0], [100.0]]), None))
    assert values.tolist() == [[5], [-10]]


def with_judges(split):
    frame = pd.read_csv(SAMPLE / f"{split}.csv")
    totals = (5 * frame.meanGrade).round().astype(int)
    return frame.assign(grades=["".join(str((t + i) // 5) for i in range(5)) for t in totals])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["huber", "pairwise", "judges"])
def test_a_loss_falls_and_its_model_is_stored(name, encoders, tmp_path):
    data = {
        "train": with_judges("train"),
        "funlines": with_judges("train")[:9],
        "dev": with_judges("dev"),
    }
    overrides = small(
        FROZEN, encoders, train__loss=name, data__funlines=True, train__source_offset=True
    )
    model = humor_jax.train(FROZEN, data=data, out=tmp_path / "run", overrides=overrides)
    losses = [line["loss"] for line in history(tmp_path / "run") if "loss" in line]
    assert np.mean(losses[-4:]) < np.mean(losses[:4])
    model.export(tmp_path / "export", "stablehlo")
    error = humor_jax.load(tmp_path / "export").evaluate(data["dev"])["rmse"]
    assert error == pytest.approx(model.summary["dev"]["rmse"], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("subtask", [1, 2])
def test_a_pair_stays_together_on_several_devices(encoders, pairs, subtask):
    recipe, data = "duluth-roberta-finetune", pairs if subtask == 2 else None
    whole = (
        small(recipe, encoders, train__loss="pairwise", data__subtask=subtask, train__batch_size=7)
        | NO_DROPOUT
    )
    split = loss_and_gradients(recipe, whole | {"train.devices": 3}, data=data)
    assert_close(split, loss_and_gradients(recipe, whole, data=data))


def test_judges_needs_their_grades(encoders, tmp_path):
    overrides = small(FROZEN, encoders, train__loss="judges")
    frame = with_judges("train").drop(columns="grades")
    with pytest.raises(humor_jax.HumorJaxError, match="no column grades"):
        humor_jax.train(FROZEN, data=frame, out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()
