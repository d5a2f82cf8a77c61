import importlib.util
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from humor_jax.batching.views import make_views
from humor_jax.benchmark import arithmetic, display, synthetic
from humor_jax.benchmark.arithmetic import forward_flops
from humor_jax.benchmark.cases import Case, parse_comparisons, vary
from humor_jax.benchmark.measure import time_scoring, time_training
from humor_jax.config.schema import ViewsConfig
from humor_jax.data.rows import read_rows
from humor_jax.models.architecture import Architecture
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import small


def test_flops_worked_by_hand():
    model, lengths = Architecture(size=4, layers=2, inner=16), np.array([3, 5])
    weights, attention = 12 * 4 * 4, 2 * 4 * (9 + 25)
    assert forward_flops(model, lengths) == 2 * 2 * (8 * weights + attention)
    assert forward_flops(model, lengths) - forward_flops(model, lengths, 1) == 2 * 7 * 9 * 4 * 4


def test_random_rows_have_the_real_lengths():
    rows = read_rows(synthetic.random_data() / "train.csv", graded=True)
    tokenizer = HuggingFaceFolder(synthetic.random_encoder("tiny")).tokenizer
    views = make_views(rows.edits, ViewsConfig(feature="original"), tokenizer)
    assert views.lengths[views.spans[views.examples, 0]].mean() == pytest.approx(16.65, abs=0.3)


def test_each_case_differs_from_the_reference_in_one_way():
    def facts(case):
        return {*case.config().train.model_dump().items(), ("scoring", case.scoring)}

    reference = Case("quickstart").with_train(precision="float32", devices=1, batch_size=32)
    _, *cases = vary(reference, parse_comparisons("all"), [8, 32], [1, 2])
    changes = [facts(case) - facts(reference) for case in cases if case.compiled]
    assert all(len(change) == 1 for change in changes)
    assert {("batch_size", 8)} in changes and {("devices", 2)} in changes
    assert len(set().union(*changes)) == len(changes)


@pytest.mark.slow
def test_bench_reports_plots_and_profiles(cli, encoders, tmp_path):
    inputs = "--set", f"encoder.name={encoders['roberta']}", "--steps", 1
    outputs = "--plot", tmp_path / "plot.png", "--profile", tmp_path / "trace", "--json"
    report = json.loads(cli("bench", *inputs, *outputs).out)
    compiled, eager = report["cases"]
    assert compiled["tokens_per_second"] / compiled["rows_per_second"] == pytest.approx(
        eager["tokens_per_second"] / eager["rows_per_second"]
    )
    assert 0.5 < compiled["packing_efficiency"] <= 1 and "break_even_steps" in compiled
    assert [case["name"] for case in report["cases"]] == ["reference", "eager"]
    assert "as fast as eager" in display.table(report) and display.is_plot(tmp_path / "plot.png")
    assert b"feed_forward" in next(tmp_path.glob("trace/**/*.xplane.pb")).read_bytes()


def shown(*cases):
    """The text for cases that are given by name, seconds for a step, and any other figures."""
    usual = {"recipe": "r", "precision": "float32", "batch_size": 32, "scoring": False}
    usual |= {"shapes": 4, "compile_cold_seconds": 2.0, "break_even_steps": None}
    results = [
        usual | {"name": name, "compiled": "eager" not in name, "step_seconds": seconds} | figures
        for name, seconds, figures in cases
    ]
    machine = {"encoder": "e", "hardware": "h", "ceiling_flops": {"float32": 1e9}}
    return display.table(machine | {"cases": results}).splitlines()


def test_the_table_has_ratios_and_ends_with_the_answer():
    lines = shown(
        ("reference", 0.5, {"break_even_steps": 8 / 4.2}),
        ("eager", 4.7, {}),
        ("batch 8", 0.25, {"batch_size": 8}),
        ("scoring", 1.0, {"scoring": True, "break_even_steps": 0.8}),
        ("scoring, eager", 11.0, {"scoring": True}),
    )
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in lines if "|" in line]
    assert rows[2:] == [
        ["compiled", "1.00"],
        ["eager (JAX, op by op)", "9.40"],
        ["batch 8", "2.00"],
        ["scoring, compiled", "1.00"],
        ["scoring, eager (JAX, op by op)", "11.00"],
    ]
    assert lines[-2:] == [
        "Compiled scoring is 11.0x as fast as eager, and repays its 8 s of compiling after 1 pass.",
        "Compiled is 9.4x as fast as eager, and repays its 8 s of compiling after 2 steps.",
    ]


def test_a_slower_compiled_step_is_said_never_to_repay():
    assert shown(("reference", 1.0, {}), ("eager", 0.8, {}))[-1] == (
        "Compiled is 0.8x as fast as eager, so it never repays its 8 s of compiling."
    )


def test_peak_memory_needs_no_unix_module_on_windows(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)  # Importing it now fails.
    windows = importlib.util.module_from_spec(arithmetic.__spec__)
    arithmetic.__spec__.loader.exec_module(windows)
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(peak_wset=123))
    windows.sys = SimpleNamespace(platform="win32")
    windows.psutil = SimpleNamespace(Process=lambda: process)
    assert windows.peak_memory() == 123


@pytest.mark.parametrize("recipe", ["duluth-roberta-frozen", "fast"])
def test_a_recipe_is_timed_as_it_would_train(recipe, encoders):
    settings = small(recipe, encoders)
    settings |= {"train.batch_size": 5} if recipe != "fast" else {}
    case = Case(recipe, settings, steps=1, rows=5)
    assert case.config().cacheable
    result = (time_scoring if recipe == "fast" else time_training)(case)
    assert result["rows_per_second"] * result["step_seconds"] == pytest.approx(5, rel=0.2)


def test_an_ensemble_is_refused(cli):
    assert "best is an ensemble" in cli("bench", "best", status=2).err
