"""`push_to_hub` with the real client, against a small mock hub on the loopback interface."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

import humor_jax

NAME, COMMIT = "someone/jokes", "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.path, body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.created, self.commits, self.files, self.allows = [], 0, {}, True

    def answer(self, path, body):
        if not self.allows:
            return 401, {"error": "Invalid username or password."}
        if path == "/api/repos/create":
            self.created.append(json.loads(body))
            return 200, {"url": f"{self.address}/{NAME}"}
        if path.startswith(f"/api/models/{NAME}/tree/main"):
            return 200, [{"type": "file", "path": p, "size": 1, "oid": COMMIT} for p in self.files]
        if path == f"/api/models/{NAME}/preupload/main":
            how = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [file | how for file in json.loads(body)["files"]]}
        if path == f"/api/models/{NAME}/commit/main":
            self.commits += 1
            for line in map(json.loads, body.splitlines()[1:]):
                if line["key"] == "deletedFile":
                    del self.files[line["value"]["path"]]
                else:
                    self.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            return 200, {"commitUrl": f"{self.address}/{NAME}/commit/{COMMIT}", "commitOid": COMMIT}
        return (200 if path == "/api/validate-yaml" else 404), {}


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        for name, value in {
            "ENDPOINT": server.address,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_XET": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_one_private_commit_holds_the_whole_export(hub, runs, tmp_path):
    model = humor_jax.load(runs("fast"))
    assert model.push_to_hub(NAME) == f"{hub.address}/{NAME}/commit/{COMMIT}"
    (repository,), files = hub.created, hub.files
    assert hub.commits == 1
    assert repository.get("private") or repository["visibility"] == "private"
    assert "README.md" in files and "training-edits.json" not in files
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert humor_jax.load(tmp_path).score("a <b/>", "c") == model.score("a <b/>", "c")


def test_a_second_push_deletes_our_stale_files_and_no_others(hub, runs):
    model = humor_jax.load(runs("fast"))
    model.push_to_hub(NAME, "stablehlo", headlines=True)
    assert {"training-edits.json", "scoring.stablehlo"} <= hub.files.keys()
    of_an_ensemble = {"members/a/training-edits.json", "members/a/members/b/head.safetensors"}
    theirs = {".gitattributes", "LICENSE", "demo/config.json", "members/list.txt", "my.safetensors"}
    hub.files |= dict.fromkeys(of_an_ensemble | theirs, b"")
    model.push_to_hub(NAME)
    ours = json.loads(hub.files["humor_jax.json"])["files"]
    assert hub.files.keys() == {*ours, "humor_jax.json", "README.md", *theirs}
    assert "training-edits.json" not in hub.files and hub.commits == 2


def test_refusals_name_their_cause_and_make_no_repository(hub, runs):
    model = humor_jax.load(runs("baseline"))
    with pytest.raises(humor_jax.HumorJaxError, match="--int8 needs"):
        model.push_to_hub(NAME, int8=True)
    hub.allows = False
    with pytest.raises(humor_jax.HumorJaxError, match=f"upload to {NAME}.*401"):
        model.push_to_hub(NAME)
    assert not hub.created
