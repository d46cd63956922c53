"""The real Hub client, against a stand-in for the Hub on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants

from tuneoff import InputError
from tuneoff.exports import export

TOKEN = "made-up-for-the-stand-in"


class Hub(BaseHTTPRequestHandler):
    """Holds the one repository `acme/colours`, which exists once `server.private` is set."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        allowed = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        status, document = self.route(urlsplit(self.path).path, body) if allowed else (403, {})
        reply = json.dumps(document).encode()
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = answer

    def route(self, path, body):
        hub, address = self.server, f"{self.server.address}/acme/colours"
        match path:
            case "/api/whoami-v2":
                return 200, {"name": "acme"}
            case "/api/validate-yaml":
                return 200, {}
            case "/api/repos/create" if hub.private is not None:
                return 409, {"url": address}
            case "/api/repos/create":
                asked = json.loads(body)
                hub.private = asked.get("visibility") == "private" or asked.get("private") is True
                return 200, {"url": address}
            case "/api/models/acme/colours" if hub.private is not None:
                files = [{"rfilename": name} for name in hub.files]
                return 200, {"id": "acme/colours", "private": hub.private, "siblings": files}
            case "/api/models/acme/colours/preupload/main":
                mode = {"uploadMode": "regular", "shouldIgnore": False}
                return 200, {"files": [mode | {"path": file["path"]} for file in json.loads(body)["files"]]}
            case "/api/models/acme/colours/commit/main" if hub.read_only:
                return 403, {}
            case "/api/models/acme/colours/commit/main":
                for line in map(json.loads, body.splitlines()):
                    if line["key"] == "file":
                        hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                    elif line["key"] == "deletedFile":
                        del hub.files[line["value"]["path"]]
                return 200, {"commitUrl": f"{address}/commit/{'0' * 40}", "commitOid": "0" * 40}
        return 404, {}

    def log_message(self, *_):
        """Keeps requests out of the test's output."""


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.private, server.files, server.read_only = None, {}, False
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_push_is_private_and_whole_and_names_no_local_folder(hub, finished, tmp_path_factory, tmp_path):
    out = tmp_path / "out"
    exported = export(finished, out, candidate="lora", push="colours")
    assert exported.pushed_to == f"{hub.address}/acme/colours"
    assert hub.private is True
    assert set(hub.files) == {path.name for path in out.iterdir()}
    assert hub.files["adapter_model.safetensors"] == (out / "adapter_model.safetensors").read_bytes()
    assert b"folder = 'acme/colours'" in hub.files["README.md"]
    assert "/" not in json.loads(hub.files["adapter_config.json"])["base_model_name_or_path"]
    assert "/" not in json.loads(hub.files["tuneoff.json"])["base_path"]
    local = str(tmp_path_factory.getbasetemp()).encode()
    assert [name for name, content in hub.files.items() if local in content] == []


def test_a_public_repository_is_used_only_when_asked_for(hub, finished, tmp_path):
    hub.private = False
    with pytest.raises(InputError, match="exists and is public"):
        export(finished, tmp_path / "out", push="acme/colours")
    assert (hub.files, list(tmp_path.iterdir())) == ({}, [])
    export(finished, tmp_path / "out", push="acme/colours", private=False)
    assert "README.md" in hub.files


def test_a_model_in_the_repository_is_replaced_only_by_force_and_then_whole(hub, finished, tmp_path):
    hub.private, hub.files = True, {"adapter_config.json": b"{}", "LICENSE": b"mine"}
    with pytest.raises(InputError, match="already holds a model"):
        export(finished, tmp_path / "out", candidate="full", push="acme/colours")
    export(finished, tmp_path / "out", candidate="full", push="acme/colours", force=True)
    assert set(hub.files) == {"LICENSE", *(path.name for path in (tmp_path / "out").iterdir())}


def test_a_refused_upload_leaves_the_export_and_says_where(hub, finished, tmp_path):
    hub.read_only = True
    with pytest.raises(InputError, match=r"hf auth login.* The export itself is complete"):
        export(finished, tmp_path / "out", candidate="lora", push="acme/colours")
    assert (tmp_path / "out/adapter_model.safetensors").is_file()
