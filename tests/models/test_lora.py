"""LoRA's adapters, against what PEFT computes with the same weights."""

import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file

from humor_jax.batching.batch import Batch
from humor_jax.config.schema import Config, LoraConfig
from humor_jax.models import lora
from humor_jax.models.families.bert import Bert
from humor_jax.models.families.known import FAMILIES
from humor_jax.models.layers import Dense
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import layer_names
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import GOLDEN, assert_close, assert_identical

LORA = LoraConfig(rank=2, alpha=5)  # The settings of tests/fixtures/golden/make_lora.py.
DROPPING = LoraConfig(rank=2, alpha=5, dropout=0.25)


class Golden:
    """A family's tiny model, with the adapters that PEFT was given."""

    def __init__(self, family):
        pretrained = HuggingFaceFolder(GOLDEN / family)
        self.family, self.peft = FAMILIES[family], load_file(GOLDEN / family / "lora.safetensors")
        self.plain = Siamese.of(Config(), pretrained.architecture)
        self.base = pretrained.weights()
        self.names = self.plain.with_adapters(LORA).names(lora.Adapter)
        self.adapters = self.by_our_names("")
        tokens = load_file(GOLDEN / family / "expected.safetensors")["tokens"][None].astype(int)
        positions, zeros = np.arange(tokens.size)[None], np.zeros_like(tokens)
        self.batch = Batch(tokens, positions, zeros, zeros, None, None, None)

    def peft_names(self, name):
        layer, _, matrix = name.rpartition(".")
        weights = self.family.tensors(f"{layer}.kernel", self.base[f"{layer}.kernel"].shape)
        return [weight.replace("weight", matrix) for weight in weights]

    def by_our_names(self, suffix):
        return {
            name: np.concatenate([self.peft[theirs + suffix] for theirs in self.peft_names(name)]).T
            for name in self.names
        }

    def hidden(self, model, params, key=None):
        return model.encoder.bind(params).hidden_states(self.batch, key)[-1]

    def hidden_and_gradients(self, model, base, adapters, key=None):
        hidden, backward = jax.vjp(lambda x: self.hidden(model, base | x, key), adapters)
        return hidden, *backward(self.peft["direction"].astype(hidden.dtype))


def stacked(params, model):
    """`params` with their layers joined as `model` holds them."""
    layers = {name: layer_names(name) for name in model.encoder.shapes}
    return {
        name: np.stack([params[layer] for layer in each]) if len(each) > 1 else params[name]
        for name, each in layers.items()
        if each[0] in params
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_and_gradients_are_pefts_and_merging_keeps_the_outputs(family):
    golden = Golden(family)
    model = golden.plain.with_adapters(LORA)
    adapted = {theirs for name in golden.names for theirs in golden.peft_names(name)}
    assert adapted == {name for name in golden.peft if name.endswith(("lora_a", "lora_b"))}
    merged = lora.merged(golden.base | golden.adapters, LORA)
    assert merged.keys() == golden.base.keys()
    assert all(isinstance(array, np.ndarray) for array in merged.values())

    @jax.jit
    def compute(base, adapters, merged):
        plain = golden.hidden(golden.plain, merged)
        return plain, *golden.hidden_and_gradients(model, base, adapters)

    plain, hidden, gradients = compute(golden.base, golden.adapters, merged)
    assert_close(hidden, golden.peft["hidden"], 1e-4)
    assert_close(plain, golden.peft["hidden"], 1e-4)
    for name, expected in golden.by_our_names(".grad").items():
        np.testing.assert_allclose(gradients[name], expected, 0, 1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_golden_values_are_what_peft_computes(family):
    pytest.importorskip("peft")
    from tests.fixtures.golden.make_lora import computed_by_peft

    stored = load_file(GOLDEN / family / "lora.safetensors")
    assert_close(computed_by_peft(GOLDEN / family), stored, 1e-3)


def test_initial_values_are_pefts_and_do_not_depend_on_stacking():
    architecture = Bert(size=64, layers=3, heads=2, inner=256, vocabulary=9, positions=9)
    model = Siamese.of(Config(), architecture).with_adapters(LoraConfig(rank=8))
    names, initial = model.names(lora.Adapter), jax.jit(model.initial)(1)
    assert {*model.encoder.shapes} - {*model.pretrained} == {*names} <= initial.keys()
    assert not any(initial[name].any() for name in names if name.endswith("lora_b"))
    # PyTorch's kaiming_uniform_(a=sqrt(5)) is uniform within 1/sqrt(inputs) of zero.
    drawn = [np.asarray(initial[name]) for name in names if name.endswith("lora_a")]
    for a in drawn:
        assert np.quantile(a * len(a) ** 0.5, [0, 0.25, 0.75, 1]) == pytest.approx(
            [-1, -0.5, 0.5, 1], abs=0.15
        )
    pairs = [pair for a in drawn for pair in np.split(a[:64], a.shape[1] // 8, axis=1)]
    correlations = np.corrcoef([pair.ravel() for pair in pairs]) - np.eye(3 * 6)
    assert np.abs(correlations).max() < 0.2

    scanned = model.with_stacks((range(2), range(2, 3)))
    again = jax.jit(scanned.initial)(1)
    assert_identical({n: again[n] for n in scanned.names(lora.Adapter)}, stacked(initial, scanned))


def test_only_the_top_layers_get_adapters_and_no_rank_means_none():
    golden = Golden("llama")
    assert golden.plain.with_adapters(LoraConfig()) is golden.plain
    model = golden.plain.with_adapters(LORA, top_layers=3)
    assert model.encoder.abstract.stackable_layers == 4
    assert {name.split(".")[2] for name in model.names(lora.Adapter)} == {"1", "2", "3"}
    assert golden.plain.with_adapters(LORA, top_layers=9).names(lora.Adapter) == golden.names
    adapters = {name: golden.adapters[name] for name in model.names(lora.Adapter)}
    merged = lora.merged(golden.base | adapters, LORA)
    changed = {name for name, array in merged.items() if array is not golden.base[name]}
    assert changed == {name.rpartition(".")[0] + ".kernel" for name in adapters}


def test_scanned_layers_give_what_unrolled_ones_do_with_dropout():
    golden = Golden("gpt2")
    unrolled = golden.plain.with_adapters(DROPPING)
    scanned = unrolled.with_stacks((range(2),))
    base, adapters = stacked(golden.base, scanned), stacked(golden.adapters, scanned)
    compute, key = jax.jit(golden.hidden_and_gradients, static_argnums=0), jax.random.key(0)
    hidden, gradients = compute(unrolled, golden.base, golden.adapters, key)
    assert_close(compute(scanned, base, adapters, key), (hidden, stacked(gradients, scanned)), 1e-3)

    traced = jax.jit(lora.merged, static_argnums=1)(base | adapters, LORA)
    assert_close(traced, stacked(lora.merged(golden.base | golden.adapters, LORA), scanned))


def test_dropout_works_in_a_family_that_has_none_of_its_own():
    golden = Golden("llama")
    assert not golden.plain.with_adapters(LORA).encoder.abstract.drops
    model, params = golden.plain.with_adapters(DROPPING), golden.base | golden.adapters
    assert model.encoder.abstract.drops
    hidden = jax.jit(golden.hidden, static_argnums=0)
    first, second = (hidden(model, params, jax.random.key(seed)) for seed in (0, 1))
    assert np.abs(first - second).max() > 0.1
    assert_close(hidden(model, params), golden.peft["hidden"], 1e-4)


def test_each_pair_drops_its_own_inputs_and_the_kernel_sees_them_all():
    size, identities = 32, jnp.tile(jnp.eye(32), 3)
    block = nnx.Dict(qkv=Dense(size, 3 * size, nnx.Rngs(0), parts=3))
    lora.adapt({range(1): block}, LoraConfig(rank=size, alpha=size, dropout=0.25), nnx.Rngs(0))
    block.qkv.kernel[...] = 10 * identities
    block.qkv.lora_a[...] = block.qkv.lora_b[...] = identities
    dropping = lora.with_dropout(block, jax.random.bits(jax.random.key(0), (3, 2)))

    y, backward = jax.vjp(dropping.qkv.product, jnp.ones((200, size)))
    masks = np.reshape((y - 10) * 0.75, (200, 3, size)).swapaxes(0, 1)
    assert_close(masks, masks.round().clip(0, 1))
    assert masks.mean(axis=(1, 2)) == pytest.approx(0.75, abs=0.02)
    assert np.abs(np.corrcoef(masks.reshape(3, -1)) - np.eye(3)).max() < 0.05
    assert_close(backward(jnp.ones_like(y))[0], 30 + masks.sum(axis=0) / 0.75)


@pytest.mark.parametrize("stacks", [(), (range(2),)], ids=["unrolled", "scanned"])
def test_the_compiled_gradient_has_no_product_for_a_base_matrix(stacks):
    golden = Golden("bert")
    model = golden.plain.with_adapters(DROPPING).with_stacks(stacks)
    base, adapters = stacked(golden.base, model), stacked(golden.adapters, model)
    kernels = {x.shape for name, x in golden.base.items() if name.endswith("kernel")}
    kernels |= {shape[::-1] for shape in kernels}

    def products_as_large_as_a_kernel(fixed, trained):
        compute = jax.jit(golden.hidden_and_gradients, static_argnums=0)
        text = compute.lower(model, fixed, trained, jax.random.key(0)).compile().as_text()
        results = Counter(re.findall(r"\[(\d+),(\d+)\]\S* dot\(", text))
        return sum(results[str(rows), str(columns)] for rows, columns in kernels)

    assert products_as_large_as_a_kernel(adapters, base) >= 4
    assert products_as_large_as_a_kernel(base, adapters) == 0
