"""How `auto` is resolved. Most devices here are stand-ins, for which nothing is compiled."""

from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from humor_jax.batching.order import Order
from humor_jax.config.recipes import load_recipe
from humor_jax.models.families.bert import Bert
from humor_jax.models.siamese import Siamese
from humor_jax.runtime import devices as devices_module
from humor_jax.runtime.devices import AXIS, Devices
from humor_jax.training.choices import Choices

Device = namedtuple("Device", "platform process_index", defaults=[0])
GPU, CPU = Devices((Device("gpu"),)), Devices((Device("cpu"),))
BASE = Bert(size=768, layers=12, heads=12, inner=3072, vocabulary=100, positions=64)


def chosen(devices, **settings):
    config = load_recipe("duluth-roberta-finetune", {"train": settings})
    order, views = Order(np.arange(9652)[:, None], 32, 1), SimpleNamespace(lengths=np.array([17]))
    return Choices.of(config.train, Siamese.of(config, BASE), order, views, devices)


def test_a_short_run_on_a_gpu_compiles_as_little_as_it_can():
    choices = chosen(GPU)
    assert choices.model.execution.stacks == (range(12),)
    assert (choices.shapes, choices.calendar.steps_per_call) == (1, 1)
    assert not choices.devices.autotune
    assert chosen(GPU, autotune=True).devices.autotune


def test_a_long_run_on_a_gpu_takes_the_fastest_step():
    choices = chosen(GPU, epochs=1000)
    assert not choices.model.execution.stacks and choices.devices.autotune
    assert choices.shapes > 1 and choices.calendar.steps_per_call > 1
    assert not chosen(GPU, epochs=1000, autotune=False).devices.autotune


def test_a_cpu_scans_only_a_very_short_run():
    assert not chosen(CPU).model.execution.stacks
    assert chosen(CPU, max_steps=30).model.execution.stacks == (range(11), range(11, 12))


def test_a_cpu_compiles_more_shapes_only_for_a_run_that_repays_them():
    assert chosen(CPU, max_steps=7).shapes == 1
    assert 1 < chosen(CPU, epochs=1).shapes <= chosen(CPU, epochs=10).shapes == 5
    assert chosen(CPU, max_steps=7, shapes=3).shapes == 3


@pytest.mark.parametrize("method", ["shard_map", "pmap"])
def test_a_gpus_options_reach_the_compiler_unless_it_autotunes(method, monkeypatch):
    """The CPU's compiler knows the GPU's options too, and refuses an option that does not exist."""
    monkeypatch.setattr(Devices, "is_gpu", True)

    def compiled(**settings):
        devices = replace(Devices.choose(2, method), **settings)
        total = devices.map(lambda x: jax.lax.psum(x, AXIS), sharded=(True,))
        numbers = devices.shard(np.arange(2.0))
        return total.lower(numbers).compile()(numbers)

    assert compiled() == 1
    monkeypatch.setitem(devices_module.UNTUNED, "xla_no_such_option", True)
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_no_such_option"):
        compiled()
    assert compiled(autotune=True) == 1


@pytest.mark.parametrize(
    ("instructions", "flags", "precision"),
    [
        ("avx2 avx512f avx512_bf16", "", "bfloat16"),
        ("avx2 avx512f", "", "float32"),
        ("avx2 avx512f avx512_bf16", "--xla_cpu_max_isa=AVX2", "float32"),
    ],
)
def test_auto_is_bfloat16_on_a_cpu_with_the_instructions(
    monkeypatch, tmp_path, instructions, flags, precision
):
    (tmp_path / "cpuinfo").write_text(f"flags\t: {instructions}\n")
    monkeypatch.setattr(devices_module, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert CPU.precision("auto") == precision
    assert CPU.precision("float32") == "float32"
