"""The real client, against a small hub on the loopback interface."""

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
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, answer = self.server.answer(self.path, body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.created, self.commits, self.allows = [], [], True

    def answer(self, path, body):
        if not self.allows:
            return 401, {"error": "Invalid username or password."}
        if path == "/api/repos/create":
            self.created.append(json.loads(body))
            return 200, {"url": f"{self.address}/{NAME}"}
        if path == f"/api/models/{NAME}/preupload/main":
            how = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [file | how for file in json.loads(body)["files"]]}
        if path == f"/api/models/{NAME}/commit/main":
            files = [line["value"] for line in map(json.loads, body.splitlines()[1:])]
            self.commits.append({f["path"]: base64.b64decode(f["content"]) for f in files})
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
    (repository,), (files,) = hub.created, hub.commits
    assert repository.get("private") or repository["visibility"] == "private"
    assert "README.md" in files and "training-edits.json" not in files
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert humor_jax.load(tmp_path).score("a <b/>", "c") == model.score("a <b/>", "c")


def test_refusals_name_their_cause_and_make_no_repository(hub, runs):
    model = humor_jax.load(runs("baseline"))
    with pytest.raises(humor_jax.HumorJaxError, match="--int8 needs"):
        model.push_to_hub(NAME, int8=True)
    hub.allows = False
    with pytest.raises(humor_jax.HumorJaxError, match=f"upload to {NAME}.*401"):
        model.push_to_hub(NAME)
    assert not hub.created
