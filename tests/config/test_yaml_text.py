import json
import random
from contextlib import suppress

import pytest
import yaml

from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe, parse_overrides
from humor_jax.config.yaml_text import parse_yaml, read_yaml
from humor_jax.sweeps.grid import load_grid
from tests.support import ROOT


def aliases(first, pattern, count):
    lines = (f"a{i}: &a{i} {pattern.replace('@', f'*a{i - 1}')}" for i in range(1, count))
    return "\n".join([f"a0: &a0 {first}", *lines])


REFUSED = {
    "section": ("train: {epochs: 2}\ntrain: {seed: 5}", "line 2: the key train is repeated"),
    "inner": ("a:\n- b: 1\n  'b': 2", "line 3: the key b is repeated from line 2"),
    "dotted": ("train: {seed: 1}\ntrain.seed: 2", "the key train.seed is repeated"),
    "merge": ("a: &a {b: 1}\nc: {<<: *a, <<: *a}", "<< is repeated"),
    "date": ("a: 1\nb: 2024-13-45", "line 2: '2024-13-45' is not a valid timestamp"),
    "tag": ("a: !!bool perhaps", "not a valid bool"),
    "escape": ('a: "\\UFFFFFFFF"', "not valid YAML"),
    "surrogate": ('a: "\\ud800"', "half of a character"),
    "null": ('a: "\\0"', "null character"),
    "number": ("a: 0x" + "f" * 5000, "200 digits"),
    "key": ("? [a]\n: 1", "a key must be text"),
    "aliases": (aliases("1", "[@, @, @, @, @, @]", 12), "20,000 values"),
    "merges": (aliases("{x: 1}", "{<<: [@, @, @, @, @, @]}", 12), "20,000 values"),
    "long aliases": (aliases("x" * 5000, "[@, @, @, @, @, @]", 5), "20,000 values"),
    "deep": ("[" * 200 + "]" * 200, "20 deep"),
    "deep aliases": (aliases("1", "[@]", 50), "20 deep"),
    "cycle": ("a: &a {b: *a}", "refers to itself"),
    "large": ("#" * 1_000_001, "larger than"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_bad_yaml_is_refused_in_one_line(text, cause, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    for read in lambda: read_yaml(tmp_path / "a.yaml"), lambda: parse_overrides([f"a={text}"]):
        with pytest.raises(HumorJaxError) as refused:
            read()
        assert cause in str(refused.value) and "\n" not in str(refused.value)


def test_what_is_accepted_is_read_as_pyyaml_reads_it(tmp_path):
    merged = "a: &a {b: {c: 1}, d: 2024-01-02}\ne: {<<: *a, b: {c: 2}}\nf: {<<: *a, b.c: 3}"
    files = [*ROOT.glob("humor_jax/config/packaged/*.yaml"), *ROOT.glob("experiments/grids/*")]
    for text in merged, "[" * 20 + "]" * 20, *(path.read_text() for path in files):
        assert parse_yaml(text, "a") == yaml.safe_load(text)


def test_json_is_read_as_json_reads_it():
    assert parse_yaml(json.dumps({"a": "ha \U0001f600"}), "a") == {"a": "ha \U0001f600"}


RECIPE = """extends: baseline
description: a
train: &t {epochs: 2, seed: 1}
data.limit: 9
"""
ENSEMBLE = """members:
  a: &a {extends: baseline}
  b: {<<: *a, train: {seed: 2}}
"""
GRID = """recipes:
  - baseline
  - {name: b, recipe: baseline, published: {rmse: 0.5}, set: {data.limit: 9}}
grid: {data.subtask: [1]}
seeds: [1]
"""
PIECES = [
    *("[]", "{}", "~", "''", "-1", "1e999", ".nan", "yes", "2024-01-01", "a.b", "..", "/", "é"),
    *("[[1]]", "{1: 2}", "{~: 1}", "!!set {a}", "!!binary AA==", "*a", "&a", "<<", "=", "\n", ":"),
    *("extends", "members", "members.a", "train", "grid", "x" * 190),
]


@pytest.mark.parametrize("text", [RECIPE, ENSEMBLE, GRID], ids=["recipe", "ensemble", "grid"])
def test_a_mangled_file_gives_a_result_or_our_error(text, tmp_path):
    chance, path, read = random.Random(0), tmp_path / "a.yaml", 0
    words = [token for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]
    for _ in range(100):
        mangled = text
        for word in sorted(chance.sample(words, 2), key=lambda word: -word.start_mark.index):
            start, end = word.start_mark.index, word.end_mark.index
            piece = chance.choice([chance.choice(PIECES), word.value])
            mangled = mangled[:start] + piece + mangled[end:]
        path.write_text(mangled, encoding="utf-8")
        with suppress(HumorJaxError):
            read += bool(load_grid(path, {}) if text == GRID else load_recipe(path))
    assert 0 < read < 100
