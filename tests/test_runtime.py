import subprocess
import sys

import jax
import pytest

import humor_jax
from humor_jax import runtime


def test_running_out_of_memory_names_the_settings():
    with (
        pytest.raises(humor_jax.HumorJaxError, match=r"train\.accumulation.*train\.remat"),
        runtime.explaining_out_of_memory(),
    ):
        jax.numpy.zeros(2**50).block_until_ready()


def test_a_gpu_that_jax_does_not_use_is_reported(tmp_path, monkeypatch, capsys):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    runtime.warn_of_idle_gpu()
    assert "JAX is using the CPU" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    code = "import sys, humor_jax.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "numpy", "pydantic", "pandas"} & set(modules)


def test_every_public_name_exists():
    assert [getattr(humor_jax, name).__name__ for name in humor_jax.__all__] == humor_jax.__all__
