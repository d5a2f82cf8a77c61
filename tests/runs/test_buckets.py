"""gs:// is an in-memory file system here. Orbax would bypass it, so no run may be put there."""

import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

from humor_jax import HumorJaxError, files
from humor_jax.runs.stored import open_stored
from tests.support import ROOT, assert_identical

V1 = ROOT / "tests/fixtures/v1"


@pytest.fixture(autouse=True)
def bucket(monkeypatch, tmp_path, cache):
    class Bucket(MemoryFileSystem):
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

    memory, real = Bucket(), backend.fsspec_backend.fs
    memory.store, memory.pseudo_dirs = {}, [""]
    monkeypatch.setattr(
        type(backend.fsspec_backend), "fs", lambda _, p: memory if "://" in str(p) else real(p)
    )
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr(files, "find_spec", lambda name: True)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    yield memory
    assert not list((tmp_path / "here").iterdir())


def test_an_export_goes_to_a_bucket_manifest_last_and_comes_back(cli, bucket):
    assert cli("export", V1 / "ensemble", "gs://b/x").out == "gs://b/x\n"
    assert list(bucket.store)[-1] == "/b/x/humor_jax.json"
    there, here = open_stored("gs://b/x"), open_stored(V1 / "ensemble")
    assert_identical(there.members["focus"].all_params(), here.members["focus"].all_params())
    assert "already exists" in cli("export", V1 / "export", "gs://b/x", status=2).err
    bucket.rm("gs://b/x/humor_jax.json")
    with pytest.raises(HumorJaxError, match=r"has no humor_jax\.json"):
        open_stored("gs://b/x")


def test_an_ensemble_goes_to_a_bucket(runs, cli):
    cli("ensemble", runs("baseline"), "--out", "gs://b/x", "--method", "average")
    assert open_stored("gs://b/x").weights == {"baseline": 1}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["export", V1 / "export", "s3://b/x"], "s3:// is not supported"),
        (["export", "az://b/x", "out"], "az:// is not supported"),
        (["export", V1 / "export", "gs://b/x?y"], "hold none of"),
        (["ensemble", V1 / "export", "--out", "other://b/x"], "other:// is not supported"),
        (["train", "baseline", "--data", V1 / "data", "--out", "s3://b/x"], "s3:// is not"),
        (["report", V1 / "export", "-o", "gs://b/x.html"], "gs://b/x.html is not a local path"),
        (["predict", V1 / "export", V1 / "data/dev.csv", "-o", "s3://b/x.csv"], "s3://b/x.csv is"),
    ],
)
def test_what_cannot_be_in_a_bucket_is_refused_by_name(cli, bucket, command, message):
    assert message in cli(*command, status=2).err
    assert not bucket.store
