import io
import logging
import os
import platform
import subprocess
import sys

import jax
import pytest
from jaxlib import xla_client

import humor_jax
from humor_jax.errors import suggestion
from humor_jax.runtime import accelerators, host


def test_running_out_of_memory_names_the_settings():
    with (
        pytest.raises(humor_jax.HumorJaxError, match=r"train\.accumulation.*train\.remat"),
        host.explaining_out_of_memory(),
    ):
        jax.numpy.zeros(2**50).block_until_ready()


@pytest.fixture
def machine(tmp_path, monkeypatch, capsys):
    """What is said on a machine where JAX chose the CPU by itself."""

    def warning(installed=(), gpu=False, failure=None, platforms=None):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(accelerators, "_installed", lambda name: name in installed)
        monkeypatch.setattr(accelerators, "_has_nvidia_device", lambda: gpu)
        monkeypatch.setattr(accelerators, "_plugin_failures", [])
        jax.devices()  # The backends start with the tests' own setting.
        if failure:
            logging.getLogger("jax._src.xla_bridge").error("Plugin", exc_info=RuntimeError(failure))
        jax.config.update("jax_platforms", platforms)
        accelerators.warn_of_idle_gpu()
        return capsys.readouterr().err

    yield warning
    jax.config.update("jax_platforms", "cpu")


PLAN, CUDA = ["jax-cuda13-plugin"], ["jax-cuda13-plugin", "nvidia-cudnn-cu13"]


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"gpu": True}, "no CUDA plugin"),
        ({"gpu": True, "installed": CUDA, "platforms": "cpu"}, "JAX_PLATFORMS=cpu"),
        ({"gpu": True, "installed": PLAN, "failure": "No\ncuDNN."}, "did not start: No cuDNN."),
        ({"gpu": True, "installed": ["jax-cuda12-plugin", "nvidia-cudnn-cu13"]}, "clash"),
        ({"installed": CUDA}, "no NVIDIA device is visible"),
        ({"installed": ["libtpu"]}, "installed for a TPU"),
    ],
)
def test_a_fall_back_to_the_cpu_is_told_with_its_cause(machine, caplog, facts, cause):
    (line,) = machine(**facts).splitlines()
    assert "JAX is using the CPU" in line and cause in line
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    "facts", [{}, {"installed": PLAN}, {"installed": [*CUDA, "libtpu"], "platforms": "cpu"}]
)
def test_one_who_expects_the_cpu_is_not_warned(machine, facts):
    assert machine(**facts) == ""


@pytest.mark.parametrize(
    ("chosen", "preallocates", "cap"),
    [
        ({}, False, 0.92),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, False, 0.92),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, True, 0.75),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"}, True, 0.4),
    ],
)
def test_gpu_memory_is_taken_as_needed_unless_the_user_has_chosen(
    chosen, preallocates, cap, monkeypatch
):
    monkeypatch.setattr(os, "environ", dict(chosen))
    host.prepare()
    options = xla_client.generate_pjrt_gpu_plugin_options()
    assert options.get("preallocate", True) == preallocates
    assert options["memory_fraction"] == accelerators.memory_fraction() == cap


def test_logging_follows_standard_error_and_outlives_it(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    host.log.info("Lost")
    assert not host.is_terminal()
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    host.log.info("Kept")
    assert stream.getvalue() == "Kept\n"


KEYS = ["train.epochs", "train.learning_rate", "train.batch_size", "train.l2", "train.seed"]
KEYS += ["adapt.epochs", "adapt.learning_rate", "encoder.name", "encoder.kind", "fast"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("train.epoch", "train.epochs"),
        ("train.num_epochs", "train.epochs"),
        ("trian.epochs", "train.epochs"),
        ("train_epochs", "train.epochs"),
        ("epochs", "train.epochs or adapt.epochs"),
        ("train.lr", "train.learning_rate"),
        ("train.batch", "train.batch_size"),
        ("data.seed", "train.seed"),
        ("Fats", "fast"),
        *[(typed, None) for typed in ("encoder.model", "train.optimizer", "train.", "", "x")],
    ],
)
def test_only_a_near_name_is_suggested(typed, offered):
    assert suggestion(typed, KEYS) == (f" Did you mean {offered}?" if offered else "")


def test_help_imports_nothing_heavy():
    code = "import sys, humor_jax.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "numpy", "pydantic", "pandas"} & set(modules)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a glibc setting")
@pytest.mark.parametrize("before", ["glibc.malloc.perturb=0", "glibc.malloc.hugetlb=0"])
def test_huge_pages_are_asked_for_unless_the_user_has_chosen(before, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", before)
    code = "import os, sys, humor_jax.runtime.allocator as a; a.restart_with_huge_pages(); "
    code += "print(os.environ['GLIBC_TUNABLES'], *sys.argv[1:])"
    printed = subprocess.check_output([sys.executable, "-c", code, "a b"], text=True)
    assert printed == before + ("" if "hugetlb" in before else ":glibc.malloc.hugetlb=1") + " a b\n"


def test_every_public_name_exists():
    assert [getattr(humor_jax, name).__name__ for name in humor_jax.__all__] == humor_jax.__all__
