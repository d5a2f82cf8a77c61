import logging
import os
import shutil
import sys

import hypothesis
import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

# Tiny models spend their time compiling, so LLVM's optimisations are skipped. Without AVX-512,
# `train.precision=auto` means float32 on every machine.
_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_max_isa=AVX2"
os.environ["XLA_FLAGS"] = f"{_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """A cache of the tests' own, here and in the processes that they start."""
    import tests.support  # noqa: F401  (it notes where the real data is, before that is hidden)
    from humor_jax.runtime import host

    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    compiled = os.environ.get("HUMOR_JAX_TEST_PROGRAMS") or str(shared / "compiled")
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HUMOR_JAX_DATA", raising=False)
        patch.setenv("HUMOR_JAX_CACHE", str(base / "cache"))
        patch.setenv("JAX_PLATFORMS", "cpu")
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        host.prepare()
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch, encoders):
    """A cache with nothing but what saves each process from importing transformers."""
    from humor_jax.files import cache_folder

    shutil.copytree(cache_folder("encoders"), tmp_path / "cache/encoders")
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    from tests.encoders import write_encoder, write_vectors

    folder = tmp_path_factory.mktemp("encoders")
    families = ("roberta", "bert", "distilbert")
    paths = {family: write_encoder(folder / family, family) for family in families}
    return paths | {"vectors": write_vectors(folder / "vectors.txt")}


@pytest.fixture(scope="session")
def runs(encoders, tmp_path_factory):
    """Finished runs by recipe, each trained when first asked for. Tests must not change them."""
    import humor_jax
    from tests.support import small

    folder = tmp_path_factory.mktemp("runs")

    def run(recipe):
        if not (folder / recipe / "summary.json").exists():
            humor_jax.train(recipe, out=folder / recipe, overrides=small(recipe, encoders))
        return folder / recipe

    return run


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process, check its exit status, and return what it printed."""
    from humor_jax.cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
        monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
        monkeypatch.setattr(sys, "argv", ["humor-jax", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        jax.config.update("jax_enable_compilation_cache", True)  # `plan` turns it off.
        compilation_cache.reset_cache()  # The setting is otherwise read only once.
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def pairs(tmp_path):
    """A folder of subtask 2 files, made from the sample's edits."""
    import pandas as pd

    from humor_jax.data.sources import SAMPLE

    folder = tmp_path / "pairs"
    folder.mkdir()
    for split in "train", "dev":
        frame = pd.read_csv(SAMPLE / f"{split}.csv", dtype=str)
        sides = [frame[i::2].reset_index(drop=True).add_suffix(str(i + 1)) for i in (0, 1)]
        joined = pd.concat(sides, axis=1)
        joined.insert(0, "id", joined.pop("id1") + "-" + joined.pop("id2"))
        joined.to_csv(folder / f"{split}.csv", index=False)
    return folder
