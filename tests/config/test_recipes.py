import re

import pytest

from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe, names, parse_overrides, resolve, to_yaml
from humor_jax.config.schema import known_keys
from tests.support import ROOT


@pytest.mark.parametrize("name", names())
def test_a_printed_recipe_reads_back(name, tmp_path):
    (tmp_path / "mine.yaml").write_text(to_yaml(load_recipe(name)))
    assert load_recipe(tmp_path / "mine.yaml") == load_recipe(name)


def test_only_the_quickstart_uses_the_sample():
    assert [name for name in names() if "sample: true" in to_yaml(load_recipe(name))] == [
        "quickstart"
    ]


def test_overrides_take_the_keys_type():
    overrides = parse_overrides(["train.learning_rate=2e-5", "encoder.name=007", "train.seed = 3"])
    config = load_recipe("quickstart", overrides)
    assert (config.train.learning_rate, config.encoder.name, config.train.seed) == (2e-5, "007", 3)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("train.epochs=0", "train.epochs is 0"),
        ("train.learning_rate=nan", "finite"),
        ("train.precision=half", "bfloat16"),
        ("head.kind=kernel", "encoder.frozen=true"),
        ("head.kind=nothing", "the head 'nothing' is not installed"),
        ("train.loss=[1]", "train.loss"),
        ("head.hidden=1000000000", "head.hidden is 1000000000"),
        ("data.features=[size, meanGrade]", "meanGrade, which holds the answer"),
        ("data.features=[Mean_Grade2]", "holds the answer"),
        ("data.features=[grades]", "holds the answer"),
        ("data.features=[label]", "holds the answer"),
        ("train=3", "unknown key train"),
        ("train.epochs", "KEY=VALUE"),
        ("head.vectors=[", "not valid YAML"),
    ],
)
def test_a_bad_override_names_its_cause(assignment, message):
    with pytest.raises(HumorJaxError, match=message):
        load_recipe("quickstart", parse_overrides([assignment]))


def test_a_recipe_cannot_extend_itself(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: a.yaml")
    with pytest.raises(HumorJaxError, match="extends itself"):
        load_recipe(tmp_path / "a.yaml")


def test_an_ensembles_overrides_reach_one_member_or_all(tmp_path):
    (tmp_path / "e.yaml").write_text("members: {a: {extends: fast}, b: {extends: lmml-bert}}")
    members = load_recipe(tmp_path / "e.yaml", {"members.a.train.seed": 7, "train.seed": 5}).members
    assert (members["a"].train.seed, members["b"].train.seed) == (7, 5)
    assert (members["a"].head.kind, members["b"].head.kind) == ("kernel", "focus")


@pytest.mark.parametrize(
    ("recipe", "key", "value", "reason"),
    [
        ("fast", "train.epochs", 1, "head.kind=kernel"),
        ("fast", "train.seed", 2, None),
        ("fast", "head.hidden", 3, "head.kind=kernel"),
        ("fast", "train.precision", "float32", None),
        ("quickstart", "head.dropout", 0, "head.kind=contrast"),
        ("quickstart", "kernel.ridges", [1], "head.kind=contrast"),
        ("quickstart", "encoder.hidden", 3, "encoder.kind=transformer"),
        ("quickstart", "loss.delta", 3, "train.loss=mse"),
        ("quickstart", "adapt.batch_size", 3, "adapt.epochs=0"),
        ("duluth-roberta-frozen", "encoder.dropout", 0, "encoder.kind=transformer"),
        ("duluth-roberta-frozen", "head.dropout", 0, None),
        ("baseline", "data.features", ["x"], "head.kind=mean"),
        ("best", "train.epochs", 2, None),
        ("best", "members.base.train.epochs", 2, "head.kind=kernel"),
    ],
)
def test_a_key_that_the_parts_ignore_gets_a_warning(recipe, key, value, reason):
    expected = [f"{key} is ignored with {reason}."] if reason else []
    assert resolve(recipe, {key: value})[1] == expected


def test_only_what_the_user_chose_is_warned_of(tmp_path):
    (tmp_path / "printed.yaml").write_text(to_yaml(load_recipe("fast")))
    (tmp_path / "mine.yaml").write_text("extends: printed.yaml\ntrain: {epochs: 2}")
    assert resolve(tmp_path / "mine.yaml", None)[1] == [
        "train.epochs is ignored with head.kind=kernel."
    ]
    assert resolve(ROOT / "tests/fixtures/v1/run/config.yaml", None)[1] == []
    assert resolve({"extends": "duluth-roberta-frozen", "head.kind": "kernel"}, None)[1] == []


def test_a_description_is_not_inherited():
    assert load_recipe({"extends": "fast"}).description == ""


def test_the_manual_lists_every_key_and_no_other():
    documented = re.findall(
        r"^\| `(\w+\.[\w.]+)`", (ROOT / "docs/configuration.md").read_text(), re.M
    )
    assert sorted(documented) == sorted(known_keys().keys() - {"description"})
