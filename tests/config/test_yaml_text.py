import random
from contextlib import suppress

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from humor_jax import HumorJaxError
from humor_jax.config.recipes import load_recipe, parse_overrides
from humor_jax.config.yaml_text import dump_yaml, parse_value, read_yaml
from humor_jax.sweeps.grid import load_grid
from tests.support import ROOT


def aliases(first, pattern, count):
    lines = (f"a{i}: &a{i} {pattern.replace('@', f'*a{i - 1}')}" for i in range(1, count))
    return "\n".join([f"a0: &a0 {first}", *lines])


REFUSED = {
    "section": ("train: {epochs: 2}\ntrain: {seed: 5}", "line 2: found duplicate key train"),
    "inner": ("a:\n- b: 1\n  'b': 2", "line 3: found duplicate key b"),
    "dotted": ("train: {seed: 1}\ntrain.seed: 2", "duplicate key train.seed"),
    "tag": ("a: !!bool perhaps", "not valid YAML"),
    "surrogate": ('a: "\\ud800"', "not valid YAML"),
    "null": ('a: "\\0"', "null character"),
    "aliases": (aliases("1", "[@, @, @, @, @, @]", 12), "limit of 20000"),
    "deep": ("a: " + "[" * 500 + "]" * 500, "nest"),
    "cycle": ("a: &a {b: *a}", "recursive"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_bad_yaml_is_refused_in_one_line(text, cause, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    for read in lambda: read_yaml(tmp_path / "a.yaml"), lambda: parse_overrides([f"a={text}"]):
        with pytest.raises(HumorJaxError) as refused:
            read()
        assert cause in str(refused.value) and "\n" not in str(refused.value)


def test_what_is_accepted_is_read_as_pyyaml_reads_it():
    merged = "a: &a {b: {c: 1}}\ne: {<<: *a, b: {c: 2}}\nf: {<<: *a, b.c: 3}"
    texts = ["${x}", "'costs ${'", "'${a b}'", "???", "\\???", "12345e6", "1.5e+3", "{'${': 1}"]
    recipes = (path.read_text() for path in ROOT.glob("humor_jax/config/packaged/best*.yaml"))
    for text in merged, *texts, *recipes:
        assert parse_value(text, "a") == yaml.safe_load(text)


@settings(max_examples=60, derandomize=True)
@given(st.text("a ${}?\\\"'#:-1e.\n\t\x85\u2028\ufdd1\U0001f600", max_size=12))
@example("7\x858 {headline}")
@example("1e-3")
def test_text_is_stored_unchanged(text):
    assert parse_value(dump_yaml({"a": text}), "a") == {"a": text}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(encoding, tmp_path):
    (tmp_path / "a.yaml").write_bytes("a: caf\u00e9\r\nb: 1\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {"a": "caf\u00e9", "b": 1}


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
    for _ in range(40):
        mangled = text
        for word in sorted(chance.sample(words, 2), key=lambda word: -word.start_mark.index):
            start, end = word.start_mark.index, word.end_mark.index
            piece = chance.choice([chance.choice(PIECES), word.value])
            mangled = mangled[:start] + piece + mangled[end:]
        path.write_text(mangled, encoding="utf-8")
        with suppress(HumorJaxError):
            read += bool(load_grid(path, {}) if text == GRID else load_recipe(path))
    assert 0 < read < 40
