import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from humor_jax import HumorJaxError, files


@pytest.mark.parametrize("address", ["gs://b/x", Path("gs://b/x"), "gs://b/x/"])
def test_a_bucket_address_survives_pathlib(address, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: True)
    assert str(files.locate(address)) == "gs://b/x"
    with pytest.raises(HumorJaxError, match=r"gs://b/x.* is not a local path"):
        files.local_path(address)


@pytest.mark.parametrize("scheme", ["s3", "az", "hf", "https", "file", "anything"])
def test_other_schemes_are_refused_by_name(scheme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in files.locate, files.read_json, lambda path: files.write_text(path, ""):
        with pytest.raises(HumorJaxError, match=f"{scheme}:// is not supported"):
            use(Path(f"{scheme}://b/x"))
    assert not list(tmp_path.iterdir())


def test_a_bucket_without_its_library_says_what_to_install(monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: None)
    with pytest.raises(HumorJaxError, match="pip install gcsfs"):
        files.locate("gs://b/x")


@pytest.mark.parametrize("path", ["/s3/runs/a", "/hf/models", "/data/gs://x"])
def test_a_local_folder_named_like_a_scheme_stays_local(path):
    assert not files.is_remote(files.locate(path) / "config.yaml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[" * 100_000, "nested"),
        (b" " * (files.MAX_JSON_BYTES + 1), "limit of 16 MB"),
        (b"9" * 100_000, "digits"),
    ],
    ids=["unclosed", "large", "long number"],
)
def test_json_has_limits(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(HumorJaxError, match=message):
        files.read_json(tmp_path / "a.json")


def test_no_file_is_named_after_standard_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HumorJaxError, match="Name a path"):
        files.write_text(Path("-"), "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/runs/a", r"C:\runs\a", r"\\server\share\a"])
def test_a_windows_path_is_no_bucket(path):
    assert not files.is_remote(path)


def test_a_folder_takes_the_place_of_an_empty_one_only(tmp_path, monkeypatch):
    def replace_as_on_windows(scratch, target):
        if target.is_dir():
            raise PermissionError(13, "Access is denied")
        scratch.rename(target)

    def write(name):
        with files.staged(tmp_path / "out") as scratch:
            (scratch / name).mkdir(parents=True)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    (tmp_path / "out").mkdir()
    write("first")
    with pytest.raises(HumorJaxError, match="not empty"):
        write("second")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["first"]


def test_an_old_file_that_windows_has_just_rewritten_is_not_settled():
    now = time.time()
    assert files.is_settled(SimpleNamespace(st_ctime=now - 60, st_mtime=now - 60))
    assert not files.is_settled(SimpleNamespace(st_ctime=now - 60, st_mtime=now))
