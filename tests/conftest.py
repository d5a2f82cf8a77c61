import gc
import logging
import os
import shutil
import sys
from types import SimpleNamespace

import hypothesis
import jax
import pytest
from filelock import FileLock
from jax.experimental.compilation_cache import compilation_cache

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--accelerator",
        action="store_true",
        help="Use the machine's own devices in place of four CPU devices, for tests/accelerator.",
    )


def pytest_configure(config):
    """JAX reads all this as it starts, here and in the processes that the tests start."""
    gc.set_threshold(200_000)  # As in the command: JAX makes a million objects that last.
    # Tiny models spend their time compiling, so LLVM's optimisations are skipped. Without AVX-512,
    # `train.precision=auto` means float32 on every CPU.
    flags = "--xla_backend_optimization_level=0 --xla_cpu_max_isa=AVX2"
    if jax.__version_info__ < (0, 11):  # Its older code generator saves a quarter of their time.
        flags += " --xla_cpu_use_fusion_emitters=false"
    if config.getoption("accelerator"):
        flags = "--xla_gpu_deterministic_ops=true"  # A resumed run is compared bit for bit.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Those processes share the card.
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["OMP_NUM_THREADS"] = "1"  # Idle threads would spin on the other workers' cores.
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 4)
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"


def pytest_report_header(config):
    if config.getoption("accelerator"):
        return f"jax {jax.__version__} on {jax.devices()[0].device_kind}"
    return None


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A folder for this run of the tests, which is the same for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def environment(shared_folder):
    """A cache of the tests' own, here and in the processes that they start."""
    import tests.support  # noqa: F401  (it notes where the real data is, before that is hidden)
    from humor_jax.runtime import host

    compiled = os.environ.get("HUMOR_JAX_TEST_PROGRAMS") or str(shared_folder / "compiled")
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HUMOR_JAX_DATA", raising=False)
        patch.setenv("HUMOR_JAX_CACHE", str(shared_folder / "cache"))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # In place of suggest's topic model, which is downloaded. Its word lists still apply.
        no_risk = SimpleNamespace(risks=lambda headlines: [0.0] * len(headlines))
        patch.setattr("humor_jax.suggestions.gate.open_topic_model", lambda: no_risk)
        host.prepare()
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch, encoders):
    """A cache with nothing but what saves each process from importing transformers."""
    from humor_jax.files import cache_folder

    # Another worker may be writing a file there, under a name that starts with a dot.
    unfinished = shutil.ignore_patterns(".*")
    shutil.copytree(cache_folder("encoders"), tmp_path / "cache/encoders", ignore=unfinished)
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def encoders(shared_folder):
    from tests.encoders import write_encoder, write_vectors

    folder, families = shared_folder / "tiny-encoders", ("roberta", "bert", "distilbert")
    vectors = folder / "vectors.txt"
    with FileLock(f"{folder}.lock"):
        if not vectors.exists():
            for family in families:
                write_encoder(folder / family, family)
            write_vectors(vectors)
    return {family: str(folder / family) for family in families} | {"vectors": str(vectors)}


@pytest.fixture(scope="session")
def runs(encoders, shared_folder):
    """Finished runs by recipe, each trained when first asked for. Tests must not change them."""
    import humor_jax
    from tests.support import small

    (folder := shared_folder / "finished-runs").mkdir(exist_ok=True)

    def run(recipe):
        with FileLock(folder / f"{recipe}.lock"):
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
