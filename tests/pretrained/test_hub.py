"""The real client, against a small hub on the loopback interface."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_hub_download

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.config.schema import Config
from humor_jax.pretrained import hub
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained, reusing_encoders

NAME, FIRST, SECOND = "someone/bert", "a" * 40, "b" * 40


class Hub(ThreadingHTTPServer):
    """One repository, whose `main` is its newest commit."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.asked = {FIRST: files}, []
        self.refusals = {}  # By a part of the path: the status, and the hub's code for the error.
        self.busy = set()  # Parts of paths, each of which is answered with 429 once.
        self.awake = threading.Event()
        self.awake.set()

    def handle_error(self, *_):
        """Print nothing when a client times out and closes its connection."""

    def answer(self, path):
        self.asked.append(path)
        self.awake.wait()
        for part in self.busy & set(path.split("/")):
            self.busy.remove(part)
            return 429, {}, b""
        refusals = self.refusals if NAME in path else {"/": (404, "RepoNotFound")}
        for part, (status, code) in refusals.items():
            if part in path:
                return status, {"X-Error-Code": code, "X-Error-Message": code}, b""
        verb, revision, *name = path.partition(f"{NAME}/")[2].split("/")
        commit = list(self.commits)[-1] if revision == "main" else revision
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        tags = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        if verb == "resolve":
            return 200, {"X-Repo-Commit": commit, "ETag": tags[name[0]]}, files[name[0]]
        tree = [{"type": "file", "path": f, "size": len(files[f]), "oid": tags[f]} for f in files]
        info = {"id": NAME, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
        return 200, {}, json.dumps(tree if verb == "tree" else info).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(urlsplit(self.path).path)
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(folder, tmp_path, monkeypatch):
    with Hub({path.name: path.read_bytes() for path in folder.iterdir()}) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hub, "FIRST_PAUSE", 0)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.awake.set()
        server.shutdown()


def commit_of(revision=None):
    return HuggingFaceFolder.find(NAME, revision).revision


def test_a_branch_follows_the_hub_and_a_commit_needs_no_network(server, folder, monkeypatch):
    assert HuggingFaceFolder.find(NAME).fingerprint == HuggingFaceFolder(folder).fingerprint
    server.asked.clear()
    assert commit_of() == FIRST and len(server.asked) == 1
    server.commits[SECOND] = server.commits[FIRST]
    assert commit_of() == SECOND
    server.asked.clear()
    assert commit_of(FIRST) == FIRST and not server.asked
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert commit_of() == SECOND and not server.asked


def test_the_cached_copy_serves_while_the_hub_fails_or_is_silent(server, monkeypatch):
    assert commit_of() == FIRST
    server.commits[SECOND] = server.commits[FIRST] | {"model.safetensors": b"newer"}
    server.refusals = {"model.safetensors": (403, "GatedRepo")}
    assert commit_of() == FIRST
    server.refusals = {"/": (503, "")}
    assert commit_of() == FIRST
    server.awake.clear()
    monkeypatch.setattr(hub, "SHORT_WAIT", 0.05)
    assert commit_of() == FIRST


def test_a_busy_hub_is_asked_again(server):
    server.busy = {"revision", "tree"}
    assert commit_of() == FIRST and not server.busy


@pytest.mark.parametrize("name", ["bert", NAME])
def test_a_copy_cached_under_the_short_name_is_found(server, tmp_path, monkeypatch, name):
    monkeypatch.setitem(hub._FULL_NAMES, "bert", "someone")
    commit_of()
    (tmp_path / "hub/models--someone--bert").rename(tmp_path / "hub/models--bert")
    shutil.rmtree(tmp_path / "hub/models--bert/trees")  # transformers keeps no list of files.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    found = HuggingFaceFolder.find(name)
    assert (found.name, found.revision) == (NAME, FIRST) and found.weights()


def test_a_partial_copy_of_a_commit_is_completed_or_refused(server):
    server.commits[FIRST]["tokenizer_config.json"] = b'{"do_lower_case": false}'
    for name in "config.json", "tokenizer.json", "model.safetensors":
        hf_hub_download(NAME, name, revision=FIRST)
    server.refusals = {"tokenizer_config": (404, "")}
    with pytest.raises(HumorJaxError, match="only in part"):
        commit_of(FIRST)
    server.refusals = {}
    assert (HuggingFaceFolder.find(NAME, FIRST).folder / "tokenizer_config.json").exists()


def test_a_reused_encoder_asks_the_hub_once(server):
    branch = Config().encoder.model_copy(update={"name": NAME})
    with reusing_encoders():
        first = open_pretrained(branch)
        server.asked.clear()
        assert open_pretrained(branch) is first and not server.asked
        assert open_pretrained(branch.model_copy(update={"revision": FIRST})) is first


def test_only_the_weights_that_are_read_are_downloaded(server):
    files = server.commits[FIRST]
    files["a.safetensors"] = files.pop("model.safetensors")
    files["model.safetensors.index.json"] = b'{"weight_map": {"x": "a.safetensors"}}'
    files |= {"model.fp16.safetensors": b"other", "pytorch_model.bin": b"pickle"}
    assert "encoder.embeddings.words" in HuggingFaceFolder.find(NAME).weights()
    assert not any("fp16" in path or ".bin" in path for path in server.asked)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config.json": b'{"model_type": "t5"}'}, "its model_type is 't5'"),
        ({"adapter_config.json": b"{}"}, "has an adapter"),
        ({"config.json": None}, "no config.json"),
        ({"tokenizer.json": None}, "no tokenizer"),
        ({"model.safetensors": None, "pytorch_model.bin": b"pickle"}, "Pickled"),
    ],
)
def test_fetch_refuses_a_model_before_it_downloads_weights(server, cli, changes, message):
    server.commits[FIRST] = {k: v for k, v in (server.commits[FIRST] | changes).items() if v}
    assert message in cli("fetch", "quickstart", "--set", f"encoder.name={NAME}", status=2).err
    assert not any(path.endswith((".safetensors", ".bin")) for path in server.asked)


def test_load_refuses_an_encoder_before_it_downloads_anything(server):
    with pytest.raises(HumorJaxError, match=r"humor_jax\.json"):
        humor_jax.load(NAME)
    assert not any("/resolve/" in path for path in server.asked)


def test_each_failure_has_its_own_message(server, monkeypatch):
    def message(name=NAME, revision=None):
        with pytest.raises(HumorJaxError) as raised:
            HuggingFaceFolder.find(name, revision)
        return str(raised.value)

    assert "was not found" in message("someone/else")
    assert "was not found" in message("a/mistyped/folder")
    assert "no revision 'v9'" in message(revision="v9")
    for part in "/", "/tree/", "/resolve/":  # The look-up, the list of files, and a file.
        server.refusals = {part: (404, "")}
        assert "HTTP 404" in message()
    server.refusals = {"/resolve/": (403, "GatedRepo")}
    assert "is gated" in message()
    server.refusals = {"/": (503, "")}
    assert "HTTP 503" in message()
    server.refusals = {"/": (401, "Invalid credentials in Authorization header")}
    assert "refused your token" in message() and "later" not in message()
    server.awake.clear()
    monkeypatch.setattr(hub, "LONG_WAIT", 0.05)
    assert "out of reach" in message()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in message()
