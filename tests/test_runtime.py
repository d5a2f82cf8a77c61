import platform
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


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a glibc setting")
@pytest.mark.parametrize("before", ["glibc.malloc.perturb=0", "glibc.malloc.hugetlb=0"])
def test_huge_pages_are_asked_for_unless_the_user_has_chosen(before, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", before)
    code = "import os, sys, humor_jax.allocator as a; a.restart_with_huge_pages(); "
    code += "print(os.environ['GLIBC_TUNABLES'], *sys.argv[1:])"
    printed = subprocess.check_output([sys.executable, "-c", code, "a b"], text=True)
    assert printed == before + ("" if "hugetlb" in before else ":glibc.malloc.hugetlb=1") + " a b\n"


def test_every_public_name_exists():
    assert [getattr(humor_jax, name).__name__ for name in humor_jax.__all__] == humor_jax.__all__
