import importlib.util
import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from humor_jax.benchmark import display, grid_plan, targets
from humor_jax.benchmark.hlo import Launch, Program
from humor_jax.benchmark.targets import Hardware
from tests.support import as_arguments, finish, make_task, small, start

FINETUNE, FROZEN = "duluth-roberta-finetune", "duluth-roberta-frozen"
GPU_PROGRAM = """
HloModule example
%pick (a: f32[100,8], i: s32[]) -> bf16[1,8] {
  %a = f32[100,8]{1,0} parameter(0)
  %i = s32[] parameter(1)
  %row = f32[1,8]{1,0} dynamic-slice(%a, %i, %i), dynamic_slice_sizes={1,8}
  ROOT %out = bf16[1,8]{1,0} convert(%row)
}
%body (t: (f32[100,8], s32[])) -> (f32[100,8], s32[]) {
  %t = (f32[100,8]{1,0}, s32[]) parameter(0)
  %x = f32[100,8]{1,0} get-tuple-element(%t), index=0
  %n = s32[] get-tuple-element(%t), index=1
  %f = bf16[1,8]{1,0} fusion(%x, %n), kind=kLoop, calls=%pick
  %g = (f32[8,8]{1,0}, s8[4096]{0}) custom-call(%x, %x), config={"lhs_contracting_dimensions":["0"]}
  %s = bf16[1,8]{1,0} all-reduce-start(%f), to_apply=%sum
  %d = bf16[1,8]{1,0} all-reduce-done(%s)
  ROOT %r = (f32[100,8]{1,0}, s32[]) tuple(%x, %n)
}
ENTRY %main (t: (f32[100,8], s32[])) -> (f32[100,8], s32[]) {
  %t = (f32[100,8]{1,0}, s32[]) parameter(0)
  ROOT %w = (f32[100,8]{1,0}, s32[]) while(%t), body=%body, config={"known_trip_count":{"n":"3"}}
}
"""


def planned(cli, recipe, overrides, *more):
    return json.loads(cli("plan", recipe, *as_arguments(overrides), "--json", *more).out)


def test_counts_worked_by_hand():
    step = [Launch(0, 32 + 4 + 16), Launch(2 * 8 * 8 * 100, 2 * 3200 + 256), Launch(exchanged=16)]
    assert Program(GPU_PROGRAM).kernels(steps=3) == step
    assert Program(GPU_PROGRAM).kernels() == step * 3


def test_flops_are_those_that_xla_counts():
    product = jax.jit(lambda a, b: a @ b).lower(jnp.ones((3, 40, 50)), jnp.ones((3, 50, 60)))
    kernels = Program(product.compile().as_text()).kernels()
    assert sum(kernel.flops for kernel in kernels) == product.cost_analysis()["flops"]


def test_a_kernel_takes_the_longer_of_its_arithmetic_and_its_traffic():
    target = Hardware("", None, 0, lambda precision: 100, bandwidth=10, link=2)
    causes = target.seconds([Launch(500, 10), Launch(100, 30), Launch(exchanged=8)], "float32")
    assert causes == {
        "arithmetic": 5,
        "memory traffic": 3,
        "exchange": 4,
        "launches": pytest.approx(6e-6),
    }


@pytest.mark.slow
def test_what_is_planned_is_what_runs(cli, encoders, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = small(FINETUNE, encoders)
    figures = planned(cli, FINETUNE, overrides, "--hlo", "step.hlo")
    assert [path.name for path in tmp_path.iterdir()] == ["step.hlo"]
    assert figures["steps"] == json.loads((runs(FINETUNE) / "summary.json").read_text())["steps"]
    assert figures["fits"] and 0.5 < figures["real_tokens"] < 1 and not figures["bytes_exchanged"]
    trained = Program(make_task(FINETUNE, overrides).lower(range(1)).compile().as_text()).kernels()
    assert Program((tmp_path / "step.hlo").read_text()).kernels() == trained
    assert figures["launches"] == len(trained)


@pytest.mark.slow
def test_an_ensemble_is_planned_stage_by_stage_and_says_that_it_estimates(cli, encoders, tmp_path):
    (tmp_path / "mix.yaml").write_text(
        "members: {a: {extends: fast}, b: {extends: duluth-official}}"
    )
    overrides = {"encoder.name": encoders["roberta"], "data.sample": True}
    printed = cli("plan", tmp_path / "mix.yaml", "--devices", 2, *as_arguments(overrides)).out
    stages = [line.split("|")[1].strip() for line in printed.splitlines() if line.startswith("|")]
    assert stages[2:4] == ["a: encoding", "a: solving"]
    assert stages[4:] == ["b: encoding", "b: training", "b: start", "b: snapshot"]
    assert "It fits" in printed and "an estimate, not a timing" in printed


@pytest.mark.parametrize("setting", ["data.features=[zz]", "data.folds=900", "data.subtask=2"])
def test_what_train_refuses_plan_does(cli, encoders, tmp_path, setting):
    arguments = "fast", *as_arguments(small("fast", encoders)), "--set", setting
    refusal = cli("train", *arguments, "--out", tmp_path / "run", status=2).err
    assert cli("plan", *arguments, status=2).err == refusal
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_grids_compile_once_for_cells_that_share_programs(cli, encoders, tmp_path, monkeypatch):
    def noting(*arguments):
        plans.append(real(*arguments)[0])
        return plans[-1], ""

    plans, real = [], grid_plan.plan_recipe
    monkeypatch.setattr(grid_plan, "plan_recipe", noting)
    grids = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    for grid, epochs in zip(grids, ([1, 3], [3, 5]), strict=True):
        grid.write_text(f"recipes: [{FROZEN}]\nseeds: [1, 2]\ngrid: {{train.epochs: {epochs}}}")
    overrides = small(FROZEN, encoders)
    del overrides["train.epochs"]
    figures = planned(cli, grids[0], overrides, grids[1], "--devices", 2)
    assert (figures["cells"], figures["shared_cells"], figures["step_programs"]) == (6, 2, 1)

    (first,) = plans  # It is of one epoch, and the sweep has 18 in all.
    encoding, *others = (stage["estimated_seconds"] for stage in first["stages"])
    work, compiling = encoding + 18 * sum(others), first["compile_seconds"]
    assert figures["device_seconds"] == pytest.approx(compiling + work)
    assert figures["estimated_seconds"] == pytest.approx(compiling + work / 2)
    assert 0 < figures["disk_bytes"]["selected"] <= figures["disk_bytes"]["all"]
    assert "--keep selected" in display.grid_plan(figures)


def test_a_card_offers_only_the_memory_that_xla_may_use(monkeypatch):
    topology = SimpleNamespace(devices=jax.devices()[:1])
    monkeypatch.setattr(targets.topologies, "get_topology_desc", lambda *_, **__: topology)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_MEM_FRACTION", raising=False)
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.5")
    assert targets.described("l4", 1, "shard_map").memory == 12e9


def test_the_machine_at_hand_is_described_without_unix_calls(monkeypatch):
    monkeypatch.setattr(targets, "bandwidth", lambda: 1.0)
    monkeypatch.setattr(targets.psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9))
    monkeypatch.delattr("os.sysconf")
    assert targets.at_hand(2, "shard_map").memory == 4e9


def test_an_unknown_card_is_named(cli):
    assert "h100, a100, l4, not h200" in cli("plan", "quickstart", "--for", "h200", status=2).err


@pytest.mark.slow
def test_a_card_that_is_not_there(encoders, tmp_path):
    if not importlib.util.find_spec("jax_cuda13_plugin"):
        pytest.skip("Nothing was compiled for a GPU: the extra `plan` is not installed.")
    overrides = small(FINETUNE, encoders, train__steps_per_call=2)
    command = "plan", FINETUNE, "--for", "h100", "--devices", 2, *as_arguments(overrides)
    process = start(*command, "--json", "--hlo", tmp_path / "step.hlo")
    figures, text = json.loads(finish(process)[0]), (tmp_path / "step.hlo").read_text()
    assert figures["devices"] == "2 x NVIDIA H100 80GB" and figures["bytes_exchanged"] > 0
    assert " scatter(" not in text and text.count(" while(") == text.count("known_trip_count")
