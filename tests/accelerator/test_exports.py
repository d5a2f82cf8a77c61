"""What is exported on this machine's accelerator gives the same grades on a CPU."""

import io
import os

import pandas as pd
import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from tests.support import assert_close, finish, start


@pytest.mark.slow
def test_every_format_gives_the_runs_grades_on_a_cpu(runs, cli, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnx")
    run, formats = runs("duluth-roberta-finetune"), ("safetensors", "stablehlo", "onnx")
    for name in formats:
        cli("export", run, tmp_path / name, "--format", name)
    expected = humor_jax.load(run).predict(pd.read_csv(SAMPLE / "dev.csv")).pred.to_numpy()
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    children = [
        start("predict", tmp_path / name, SAMPLE / "dev.csv", env=on_cpu) for name in formats
    ]
    for child in children:
        assert_close(pd.read_csv(io.StringIO(finish(child)[0])).pred.to_numpy(), expected, 1e-4)
