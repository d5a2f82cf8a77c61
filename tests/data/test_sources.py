import hashlib
import http.server
import io
import shutil
import socket
import threading
import zipfile

import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.schema import DataConfig
from humor_jax.data import download
from humor_jax.data.sources import SAMPLE, open_source
from humor_jax.data.splits import evaluation_rows, load_splits

SINGLES = "id,original,edit,grades,meanGrade\n" + "".join(
    f"{i},Cats {i} <nap/>,None,00012,0.6\n" for i in (9, 3, 7, 1)
)
PAIRS = (
    "id,original1,edit1,grades1,meanGrade1,original2,edit2,grades2,meanGrade2,label\n"
    "9-3,<Cats/> nap,Dogs,0,0.0,Cats <nap/>,vote,11111,1.0,2\n"
)


def official_zip():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for subtask, text in (1, SINGLES), (2, PAIRS):
            for split in "train", "train_funlines", "dev", "test":
                member = f"semeval-2020-task-7-dataset/subtask-{subtask}/{split}.csv"
                archive.writestr(member, text.replace("Cats", f"{split} cats"))
    return content.getvalue()


ZIP = official_zip()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(ZIP)))
        self.end_headers()
        self.wfile.write({"/cut": ZIP[:100], "/wrong": ZIP[::-1]}.get(self.path, ZIP))

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(cache, monkeypatch):
    """Point the builder at paths of a loopback server, and return the paths that it asks for."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(download, "SHA256", hashlib.sha256(ZIP).hexdigest())
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def at(*paths):
        urls = [f"http://127.0.0.1:{server.server_port}{path}" for path in paths]
        monkeypatch.setattr(download, "URLS", urls)
        return server.requests

    yield at
    server.shutdown()
    server.server_close()


def test_the_builder_keeps_the_official_rows_and_their_order(serve):
    pytest.importorskip("tensorflow_datasets")
    serve("/good")
    builder = humor_jax.Humicroedit(config="subtask-1")
    builder.download_and_prepare()
    assert set(builder.info.splits) == {"train", "funlines", "dev", "test"}
    records = list(builder.as_data_source(split="funlines"))
    assert [record["id"] for record in records] == [b"9", b"3", b"7", b"1"]
    assert (records[0]["grades"], records[0]["edit"]) == (b"00012", b"None")


def test_after_fetch_training_needs_no_network(serve, cli, tmp_path):
    requests = serve("/good")
    assert cli("fetch", "baseline").out == "humicroedit\nnone\n"
    cli("train", "baseline", "--out", tmp_path / "run", "--set", "data.subtask=2")
    assert requests == ["/good"]


@pytest.mark.parametrize("first", ["/gone", "/cut", "/wrong"])
def test_the_mirror_stands_in(serve, first):
    requests = serve(first, "/good")
    assert open_source(None).read(2, "dev").labels.tolist() == [2]
    assert requests == [first, "/good"]


def test_bad_downloads_are_named_and_not_kept(serve, cache):
    serve("/cut", "/wrong")
    with pytest.raises(
        HumorJaxError, match=r"(?s)/cut: ..Connection broken.*/wrong: SHA256.*--data"
    ):
        open_source(None).read(1, "train")
    assert not list(cache.rglob("*.zip"))


def test_with_no_network_it_says_how_to_pass_a_copy(cache, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setattr(download, "URLS", [f"http://127.0.0.1:{unheard.getsockname()[1]}/"])
        with pytest.raises(HumorJaxError, match=r"(?s)Connection refused.*HUMOR_JAX_DATA"):
            open_source(None).read(1, "train")


@pytest.mark.parametrize("layout", ["zip", "outer folder", "folder", "old folder"])
def test_official_layouts(layout, tmp_path):
    (tmp_path / "data.zip").write_bytes(ZIP)
    shutil.unpack_archive(tmp_path / "data.zip", tmp_path / "outer")
    inner = tmp_path / "outer/semeval-2020-task-7-dataset"
    if layout == "old folder":
        for subtask in 1, 2:
            folder = (inner / f"subtask-{subtask}").rename(inner / f"task-{subtask}")
            (folder / "test.csv").rename(folder / "test_with_label.csv")
            (folder / "test.csv").write_text("id,original,edit\n1,<a/>,b")
    path = {"zip": tmp_path / "data.zip", "outer folder": tmp_path / "outer"}.get(layout, inner)
    assert [rows.ids for rows in evaluation_rows(open_source(path), "test")] == [
        ["9", "3", "7", "1"],
        ["9-3"],
    ]
    train = load_splits(open_source(path), DataConfig(funlines=True)).train
    assert train.sources.tolist() == [0] * 4 + [1] * 4


def test_without_a_dev_file_whole_headlines_are_held_out(tmp_path, capsys):
    shutil.copy(SAMPLE / "train.csv", tmp_path)
    splits = load_splits(open_source(tmp_path), DataConfig(funlines=True))
    assert len(splits.train) + len(splits.dev) == 160 and 16 <= len(splits.dev) <= 48
    assert not {e.headline for e in splits.train.edits} & {e.headline for e in splits.dev.edits}
    assert evaluation_rows(open_source(tmp_path), "dev")[0].ids == splits.dev.ids
    warnings = capsys.readouterr().err
    assert "no dev file" in warnings and "without FunLines" in warnings


def test_two_training_files_are_ambiguous(tmp_path):
    for name in "train.csv", "train.tsv":
        (tmp_path / name).write_text(SINGLES)
    with pytest.raises(HumorJaxError, match=r"both train\.csv and train\.tsv"):
        open_source(tmp_path).read(1, "train")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "validation.csv", "funlines.csv"),
        ("Subtask 1/Train.CSV", "Subtask 1/Val.csv", "Subtask 1/Train-FunLines.csv"),
        ("all/TASK_1/training.txt", "all/TASK_1/dev_set.csv.gz", "all/TASK_1/funlines.json"),
        ("task1_train.csv", "task1_dev.csv", "task1_funlines.csv"),
        ("data/train-00000-of-00001.parquet", "data/valid.csv", "data/funlines.csv"),
    ],
)
def test_folders_as_people_keep_them(names, zipped, tmp_path):
    decoys = ("._train.csv", "task2_train.csv", "Subtask 2/dev.csv", "train_notes.txt")
    for name in *names, *decoys:
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"id,original,edit,meanGrade\n{name},<a/>,b,1")
    path = shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in") if zipped else "in"
    source = open_source(tmp_path / path)
    assert tuple(source.read(1, split).ids[0] for split in ("train", "dev", "funlines")) == names


def test_the_tasks_own_names_come_first(tmp_path):
    for name in "dev.csv", "validation.csv", "dev.csv.gz", "dev.json":
        (tmp_path / name).write_text(f"id,original,edit,meanGrade\n{name},<a/>,b,1")
    assert open_source(tmp_path).read(1, "dev").ids == ["dev.csv"]


@pytest.mark.parametrize("graded", [1, 2])
def test_a_subtask_without_grades_is_left_out(graded, tmp_path, capsys):
    for subtask, text in (1, SINGLES), (2, PAIRS):
        text = text if subtask == graded else text.replace("meanGrade", "note")
        text = text if subtask == graded else text.replace("label", "note")
        (tmp_path / f"task{subtask}_dev.csv").write_text(text)
    assert [rows.subtask for rows in evaluation_rows(open_source(tmp_path), "dev")] == [graded]
    assert f"Only subtask {graded} is scored" in capsys.readouterr().err
    (tmp_path / f"task{graded}_dev.csv").unlink()
    with pytest.raises(HumorJaxError, match="no column meanGrade"):
        evaluation_rows(open_source(tmp_path), "dev")


def test_dev_rows_that_are_train_rows_are_left_out(tmp_path, capsys):
    (tmp_path / "train.csv").write_text(SINGLES)
    (tmp_path / "dev.csv").write_text(SINGLES.replace("None", "new", 1).replace("\n3", "\n30"))
    assert load_splits(open_source(tmp_path), DataConfig()).dev.ids == ["9"]
    assert "left out 3 of 4 rows" in capsys.readouterr().err
