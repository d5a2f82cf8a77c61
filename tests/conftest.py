import gc
import logging
import os
import shutil
import sys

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
    """Configure JAX before it starts, for this process and for those that the tests start."""
    gc.set_threshold(200_000)  # As in the command: JAX makes a million long-lived objects.
    # Tiny models spend their time compiling, so LLVM's optimisations are skipped. Without AVX-512,
    # `train.precision=auto` means float32 on every CPU.
    flags = "--xla_backend_optimization_level=0 --xla_cpu_max_isa=AVX2"
    if jax.__version_info__ < (0, 11):  # Its older code generator compiles a quarter sooner.
        flags += " --xla_cpu_use_fusion_emitters=false"
    if config.getoption("accelerator"):
        flags = "--xla_gpu_deterministic_ops=true"  # A resumed run is compared bit for bit.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Child processes share the GPU.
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
    """Give the tests, and the processes that they start, caches apart from the user's."""
    import tests.support  # noqa: F401  It reads HUMOR_JAX_DATA, which is unset below.
    from humor_jax.runtime import host

    compiled = os.environ.get("HUMOR_JAX_TEST_PROGRAMS") or str(shared_folder / "compiled")
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HUMOR_JAX_DATA", raising=False)
        patch.setenv("HUMOR_JAX_CACHE", str(shared_folder / "cache"))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        host.prepare()
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch, encoders):
    """An empty cache, but for the encoders' descriptions, which save importing transformers."""
    from humor_jax.files import cache_folder

    # Another worker may be writing a file there, under a name that starts with a dot.
    unfinished = shutil.ignore_patterns(".*")
    shutil.copytree(cache_folder("encoders"), tmp_path / "cache/encoders", ignore=unfinished)
    monkeypatch.setenv("HUMOR_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def topic_model():
    """The topic model that `suggest` ships with. Its encoder is downloaded if it is not cached."""
    from humor_jax.errors import HumorJaxError
    from humor_jax.pretrained.huggingface import HuggingFaceFolder
    from humor_jax.suggestions.encoders import TOPIC_ENCODER
    from humor_jax.suggestions.gate import open_topic_model

    try:
        HuggingFaceFolder.find(TOPIC_ENCODER)
    except HumorJaxError as error:
        pytest.skip(f"{TOPIC_ENCODER} cannot be downloaded: {error}")
    return open_topic_model()


@pytest.fixture(scope="session")
def encoders(shared_folder):
    """The paths of tiny random encoders, by family, and of a file of word vectors."""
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
