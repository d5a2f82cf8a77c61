import re

import pytest

from humor_jax import HumorJaxError
from humor_jax.config.recipes import flatten, load_recipe, names, parse_overrides, to_yaml
from humor_jax.config.schema import Config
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


def test_the_manual_lists_every_key_and_no_other():
    documented = re.findall(r"^\| `(\w+\.\w+)`", (ROOT / "docs/configuration.md").read_text(), re.M)
    assert sorted(documented) == sorted(flatten(Config().model_dump(exclude={"description"})))
